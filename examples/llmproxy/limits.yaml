rules:
  # In the model's tokens. The burst must hold the largest estimate.
  - name: tokens
    key: bearer
    cost_from: func:estimate
    settle_from: response:usage.total_tokens
    limits:
      - {rate: 60k/min, burst: 200k}
      - {rate: 1M/day, algorithm: fixed-window}
    count: {except: [4xx, 5xx]}
    on_breach: delay
    queue: {wait: 10s, depth: 20}

  - name: calls
    key: bearer
    limits: 500/min
