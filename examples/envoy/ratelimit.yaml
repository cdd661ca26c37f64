# A configuration of envoyproxy/ratelimit. To turn it into a policy:
#
#   weir import envoy ratelimit.yaml > imported.yaml
domain: edge
descriptors:
  - key: remote_address
    rate_limit: {unit: second, requests_per_unit: 100}

  - key: api_key
    rate_limit: {name: standard, unit: hour, requests_per_unit: 5}
  - key: api_key
    value: internal-*
    rate_limit: {unlimited: true}

  # Envoy checks this with zero hits before a call, and reports the tokens after it.
  - key: tokens
    rate_limit: {name: tokens, unit: day, requests_per_unit: 1000}
    detailed_metric: true
