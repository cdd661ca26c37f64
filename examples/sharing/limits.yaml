# An API with slow exports and event streams, in front of one provider's quota.
#   weir serve --policy limits.yaml --upstream http://localhost:9000
# docs/in-flight.md and docs/shared-limit.md explain it, and simulate it with loadsim.
rules:
  # Each organisation may run three exports at once, and an enterprise twenty.
  - name: exports
    match: {method: POST, path: "/v1/orgs/{org}/exports"}
    key: path:org
    limits: [100/hour, {in_flight: 3}]
    plans:
      enterprise: [1000/hour, {in_flight: 20}]
    overrides: {acme: enterprise}

  # The backend can hold 10,000 open streams. One more waits for up to 2 s.
  - name: streams
    match: {path: /v1/events}
    key: global
    limits: {in_flight: 10k}
    on_breach: delay
    queue: {wait: 2s}

  # The provider allows 1000 requests a second. Each team is guaranteed a part of
  # that, and borrows what the others leave.
  - name: provider
    match: {path: /v1/completions}
    key: header:X-Team
    shared_limit: 1000/s
    limits: 50/s
    plans: {interactive: 300/s, batch: 1/s}
    overrides: {chat: interactive, nightly: batch}
