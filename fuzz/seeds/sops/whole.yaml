apiVersion: ENC[AES256_GCM,data:BO8=,iv:i2J1SlUiM0B5H9LUt2UMbvg7AfXfszqJutsLgnSF6A8=,tag:0Gpz+cxTc2hfldABm7Xcfw==,type:str]
kind: ENC[AES256_GCM,data:8nBpgWfiEZN5,iv:dT8lha/z21DRmBAzXNScMmnRzYp/P+QqOEORG9iAxy8=,tag:+TOQWqcJiewTKzhXwqGNMw==,type:str]
metadata:
    name: ENC[AES256_GCM,data:PA==,iv:NUjJvUes5gbvNWuvW4zKWPogydMH+A/p8YLqKx8sQao=,tag:G/4fpk5N3kUtq7s9RgZhCQ==,type:str]
data:
    #ENC[AES256_GCM,data:c0lWhZXHCj06,iv:Tp/9WXitP04mJudpM7skgF7uISl/lQK5inf8FMmcIjk=,tag:kwYcj1S/tTJBReTZIk09nQ==,type:comment]
    password: ENC[AES256_GCM,data:dMhtlStRGlHKQQfzJNw1d2KN2g==,iv:6ADOzW+yYLhnJ5hrOhntbp4aEPCnUmMy05VBBF0jn5Q=,tag:CVjiBEr4fKO4Sfz+UcsY0g==,type:str]
list:
    - ENC[AES256_GCM,data:+VvZD+U=,iv:hpNQHNH8i/ZAQXLiBscwAZMjIX84NCVS4jTGSR3q828=,tag:jc4RIGR7UUQ62UdZEH0TDQ==,type:comment]
    - ENC[AES256_GCM,data:ERkNvVONVA==,iv:c1p/0Lw9vWDJLvMNe5VjlcxKc1wcGWqar4bjXr7DzxU=,tag:6aI6x8VSIJ7UgWVGrlO/mQ==,type:comment]
    - ENC[AES256_GCM,data:mvOP,iv:ccaZTXTVSYZssvd+D3DUUYoXeJthVUWgEVjJY3F6FlI=,tag:ux4TXChnfZ2O7MsB6WymeQ==,type:float]
    - ENC[AES256_GCM,data:Ap/hwYMIm0D7tjrnq/m0f6ZRJlo=,iv:kHOmXm/UEOwGhrrR5HdFcP2475mse6KX+wielz2/LyQ=,tag:rZDkkUomzYf/+spnPYpzFQ==,type:time]
    - - ENC[AES256_GCM,data:p7whzQ==,iv:c8wi5t1rUXyMboJzK0RR0ACfkiBUx2WqA6QiR36IASI=,tag:HWiHy0im1LyF6YrUQ14/kw==,type:bool]
      - null
      - ""
      - ENC[AES256_GCM,data:SA==,iv:9jgCN1QToJQVFvr/vnlbS1v3MT0IYiBDFj9rOv/zFko=,tag:bgPZYtUw6x56+IhBGtdaHg==,type:int]
    - !!merge <<:
        a: ENC[AES256_GCM,data:qA==,iv:MmjsIbn7pcOgzwM54gzaQ7ut6xQjgOGBY8vnWkfkM5A=,tag:xaPbZhUjqZMurMpmyivHoQ==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBvVUtzNXo4UDBSLzNxd1JK
            aGllbHlPdkpKSU5ZbklZcmN6THVwN2tqcGdBClFxc3NBaTNjbzhZdktkRUw1K0dQ
            YWtob0NxODhuaDdnTTFTQy9WSGxIZlkKLS0tIEk2MklyYU8wdldSMGF6d2h5bDJs
            WXJyVElrdkRjNDhSbXM4NGluamVGd2sKwBljqjYbzPZP3o8eYiZw3YYGF4DKhPkI
            msNtnp8VoeCX2eK/HtkbG1GcARj8b0c9EJMoc9RxtwOHXO87d9tb5g==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1psarl2x3zsdf546yzc8msv987l6fld2zur2egrux2z3g2uef8cyqpeymjp
    lastmodified: "2026-12-31T10:12:16Z"
    mac: ENC[AES256_GCM,data:XG15aaS/ggg+EvG89sw/qC2xOhsQVQbI4QEyZOZ1oW314rl28sCqallQrCUGdMfEBUj/3nqze6tB5KZxyoIVIjNvqTEoykAvXpAUk256s1R80vvdjJqQaIJoDVMFjEbtkbolSHZDQJOTox0gK7+VfDCK7V2ykv0vPF9iK6sEAk8=,iv:5U9IY3JqK+wZSeiEEKndeaBv8TAwYZLPsoJFJGKQ4h4=,tag:w1ehNiTlLbeAu3ZlCOj3DQ==,type:str]
    unencrypted_suffix: _unencrypted
    version: 3.13.1
