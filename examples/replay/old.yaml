# The policy that new.yaml would replace: one limit for everything.
rules:
  - name: all
    key: ip
    limits: {rate: 120/min, burst: 15}
