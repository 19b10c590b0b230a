apiVersion: v1
kind: ConfigMap
metadata:
    name: a
data:
    # sops:enc
    password: ENC[AES256_GCM,data:Kh/Ci2OUorro/s1K7riHTCYj/w==,iv:ndGfNZF81dNihQTBUyompFVchddXaoiZ6eNKrWLftTQ=,tag:41O0Rk3Q2df1/lWeblGSoA==,type:str]
list:
    # note
    - 1.5 # beside
    - 2001-01-01T00:00:00Z
    - - true
      - null
      - ""
      - 7
    - !!merge <<:
        a: b
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBRYjhBWEZuTHEvUHk3eVlx
            MVozNEhYTFBsdTZDVDZpTjA3dExmMHN1c1MwCklORW11ZHM4cUlkeCtsazB6SVJo
            eUlJN2ZaWFlsbXlBbEVoZkpSUHdZancKLS0tIFpjaU5qdVpGRVdoVzhocEhEZVgx
            ZmVQc085MnRuRHZodXl2VmE1dWlQbXMKr4VGwNY9zMUQ61PiKfhTFlW8Zbs4KyCb
            JbtbUTuBtVYg4M7EyMWA5nw77elpXdPlR7h6+eawqU4mHAl9HcmAMA==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1psarl2x3zsdf546yzc8msv987l6fld2zur2egrux2z3g2uef8cyqpeymjp
    encrypted_comment_regex: sops:enc
    lastmodified: "2026-12-31T10:12:16Z"
    mac: ENC[AES256_GCM,data:7ivBfqqKTXjY9i8Nh2lhfPnRf7fo+VUy2E6gImsAH1F+3ksNGwI7mW4v+L4V3b+a8DaTvSsY37tfpMxZ8dzNVBYBTOTnpvSYz1ek74sGyHnk17fqcCq+4DGznOdP8SEReqBUTzgt5pZsrQ+wkUs/CvoR8tI1ACLNgGxNdtTzabk=,iv:g38AZJ8AWGhJmAvM8Hg096j9jUj+Hn6onfD+gwKJ08M=,tag:jCi/K2Tv8CaDIX4quCeuPw==,type:str]
    version: 3.13.1
---
apiVersion: v1
kind: Secret
metadata:
    name: b
stringData:
    a: b
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBRYjhBWEZuTHEvUHk3eVlx
            MVozNEhYTFBsdTZDVDZpTjA3dExmMHN1c1MwCklORW11ZHM4cUlkeCtsazB6SVJo
            eUlJN2ZaWFlsbXlBbEVoZkpSUHdZancKLS0tIFpjaU5qdVpGRVdoVzhocEhEZVgx
            ZmVQc085MnRuRHZodXl2VmE1dWlQbXMKr4VGwNY9zMUQ61PiKfhTFlW8Zbs4KyCb
            JbtbUTuBtVYg4M7EyMWA5nw77elpXdPlR7h6+eawqU4mHAl9HcmAMA==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1psarl2x3zsdf546yzc8msv987l6fld2zur2egrux2z3g2uef8cyqpeymjp
    encrypted_comment_regex: sops:enc
    lastmodified: "2026-12-31T10:12:16Z"
    mac: ENC[AES256_GCM,data:7ivBfqqKTXjY9i8Nh2lhfPnRf7fo+VUy2E6gImsAH1F+3ksNGwI7mW4v+L4V3b+a8DaTvSsY37tfpMxZ8dzNVBYBTOTnpvSYz1ek74sGyHnk17fqcCq+4DGznOdP8SEReqBUTzgt5pZsrQ+wkUs/CvoR8tI1ACLNgGxNdtTzabk=,iv:g38AZJ8AWGhJmAvM8Hg096j9jUj+Hn6onfD+gwKJ08M=,tag:jCi/K2Tv8CaDIX4quCeuPw==,type:str]
    version: 3.13.1
