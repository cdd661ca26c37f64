# A policy to try on access.log, which is made up: half an hour of a shop's API, with
# a scraper, a partner that syncs in bursts, and someone who guesses passwords.
rules:
  - name: api
    match: {path: /v1/}
    key: ip
    limits: {rate: 60/min, burst: 20}
    plans: {partner: 600/min}
    overrides: {198.51.100.24: partner}

  - name: login
    match: {method: POST, path: /login}
    key: ip
    limits: {rate: 5/15m, algorithm: sliding-log}
    count: {only: [401, 403]}
