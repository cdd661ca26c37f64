rules:
  - name: api
    match: {path: /v1/}
    key: header:X-API-Key
    limits: {rate: 100/hour, burst: 5}

  - name: login
    match: {method: POST, path: /login}
    key: ip
    limits: {rate: 3/hour, algorithm: sliding-log}
    max_wait: 1s
    on_outage: closed

  # Over this limit a request still passes, with "X-RateLimit-Degraded: search".
  - name: search
    match: {path: /search}
    key: ip
    limits: {rate: 60/hour, burst: 1}
    on_breach: degrade
