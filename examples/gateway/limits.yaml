rules:
  # Anyone can make up API keys, so the address has a limit too.
  - name: address
    limits: {rate: 100/s, burst: 200}

  - name: api
    match: {path: /v1/}
    key: header:X-API-Key
    limits: {rate: 100/hour, burst: 5}
    plans:
      pro: {rate: 200/s, burst: 400}
    overrides: {customer-42: pro}

  # Only failed logins count.
  - name: login
    match: {method: POST, path: /login}
    limits: {rate: 3/15m, algorithm: sliding-log}
    count: {only: [401, 403]}
