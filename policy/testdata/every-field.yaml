# Every field of the policy file, at least once.
rules:
  - name: api
    match:
      host: [api.example.com, "*.api.example.com"]
      method: [GET, POST]
      path: /v1/
      header: {X-Tier: [batch, bulk]}
      ip: [203.0.113.0/24, "2001:db8::7"]
      except:
        - {method: GET, path: "/v1/{org}/status"}
        - {host: eu.api.example.com, header: {X-Probe: 1}, ip: 203.0.113.9}
    key: [header:X-API-Key, ip]
    on_missing_key: skip
    limits:
      - {rate: 20/s, burst: 40}
      - {rate: 1000/hour, algorithm: sliding-window}
      - {rate: 100000/month, algorithm: fixed-window, zone: Europe/Berlin, starts_on: 17}
    plans:
      pro: [{rate: 200/s, burst: 400}]
      staff: unlimited
      banned: 0
    overrides: {customer-42: pro, "007": staff, café: banned}
    plan: pro
    plan_from: jwt:tier
    limits_from: func:contract
    cost: 2
    cost_from: header:X-Cost
    settle_from: [response-header:X-Cost, {from: response:usage.output_tokens, weight: 2.5}]
    count: {except: [304, 5xx]}
    tolerance: 2.5%
    max_wait: 5ms
    on_breach: delay
    on_outage: closed
    queue: {wait: 2s, depth: 50}
    ban: {after: 20/min, for: 10m}
    show_keys: true
    notify_at: [80%, 100%]
  - name: login
    match: {grpc_method: /shop.v1.Accounts/Login, except: {grpc_method: /shop.v1.Staff/}}
    limits: 5/15m
    count: {only: 401-403}
    tolerance: 0
    max_wait: 0
  - name: edge
    mode: approximate
    match:
      domain: edge
      descriptor: [{key: route, value: search}, remote_address]
    limits: [10/s]
  - name: files
    match:
      domain: edge
      descriptor: [user, {key: file, value: "*.pdf", share_threshold: true}]
      most_specific: true
    limits: [10/s]
    charge: always
    replaces: edge
    quota_mode: true
