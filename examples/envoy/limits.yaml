# Each rule matches one of the descriptors that envoy.yaml sends.
rules:
  - name: address
    match: {domain: edge, descriptor: remote_address}
    limits: {rate: 100/s, burst: 200}

  - name: api
    match: {domain: edge, descriptor: api_key}
    limits: {rate: 100/hour, burst: 5}
