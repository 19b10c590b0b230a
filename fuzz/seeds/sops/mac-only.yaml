apiVersion: v1
kind: ConfigMap
metadata:
    name: a
data:
    #ENC[AES256_GCM,data:XENIa28Vu3sN,iv:+tYLalFK0mVizwpHL6ccDPxMRmtmtXRFdFn71zj8v8s=,tag:O4Tji1Mo7BI7U7we5U4KTA==,type:comment]
    password: ENC[AES256_GCM,data:ivSQ6Gy/tKmRMF7CaIo3q2ojtQ==,iv:yHg2poevwzgsdzAQjYuWEA0A97p8afqE1snSqOoz7hw=,tag:LGuERjzBLKuWOSUyevlC1Q==,type:str]
list:
    - ENC[AES256_GCM,data:5N09M2E=,iv:YqyVOsj8MVfFV2fisKvzF+JGg2fG53SbbQvleuD3OsA=,tag:PxeO7cXVEq3Uyk6BDZLARg==,type:comment]
    - ENC[AES256_GCM,data:mgmGQDNMxw==,iv:jDXdBCsJ+Er7DJArwM5QepyHnhkB61w28WNLLWNvpXM=,tag:X8OfO1ZZ1w9eRzMCAottjg==,type:comment]
    - ENC[AES256_GCM,data:bMyf,iv:9poP/iFZOzTeBSNTuHG0vzQ+zxJskNONspa+IWfv6Gk=,tag:0SClwG3kFbE/eReAaek1ZQ==,type:float]
    - ENC[AES256_GCM,data:HIYZwDLGNVxjp1TpsCk496gLBq0=,iv:mnpNElKRyDPncUNBVXALs8/4cDaW7bKAMWxELuNVAhU=,tag:09ugoAI/jrDE8zmB7KfycQ==,type:time]
    - - ENC[AES256_GCM,data:1kkigQ==,iv:4hLW3egOmZw8jYhVUbdsdBXG/pbnoppxVHQh/SZNc50=,tag:xMgRvKtVUgphqFZMd30kFw==,type:bool]
      - null
      - ""
      - ENC[AES256_GCM,data:Eg==,iv:NXYpVHPC92EaR7S1fcftzslYfGwLKW/BtRJFHrd0j+k=,tag:9deaQpgmTNqWe2BTf9V1KQ==,type:int]
    - !!merge <<:
        a: ENC[AES256_GCM,data:gg==,iv:TJIJWpZjwHXRPOC/kn2d5IPtO1BlyZkWGM7Soi/fdIs=,tag:qHJR8BrdGGQbarZ6EEHZVA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBZendBSHdSQ2hzaGZXa1VW
            RzhBSFFtYW1MYmpabFBQQmVPcWprVVJOL1E4Cm1Ib0JvUTN4QlVUL2x0R2F0UC9Z
            U0NqbmQ0SWVteUJHOHJCMzNCRmtzeU0KLS0tIHVTYnV2VnY0TmtUbWdlWTlTT3Zn
            dGNybXIvaVZ0TmRiaktTUHVwd0xVT2sKQ30c6LC/pp6tOMQF/j6iN6zAMNC8olvV
            PDWx7epQkIA+jZdM/p2bJewSqyBw+Gor8lIXYPAgM1HHsF6mUeTaCQ==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1psarl2x3zsdf546yzc8msv987l6fld2zur2egrux2z3g2uef8cyqpeymjp
    encrypted_regex: ^(data|list)$
    lastmodified: "2026-12-31T10:12:16Z"
    mac: ENC[AES256_GCM,data:P+C5/tDSS8T9GOqIkOFuAIRdEHetsmz8blrx+mU8PSEgc87nTKLGOQeLogTO0hGM5twLANtKwjGMxWUbxC4zIVC5/i4amJU44SMWh2Np7TiBAiXh+Gx1hoEVPjc6JV3EQ/FyO2iRbYuKJoF5qipicaJf7wt8RJDI8BiLKUwfAyM=,iv:qk/JO8D7Te3/A5t4RGjWcW7hBWy5fx27j7On3a83PTE=,tag:Gikrg3OqdiLxPSNG7pezBg==,type:str]
    mac_only_encrypted: true
    version: 3.13.1
