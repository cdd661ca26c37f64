# Prometheus alert rules. Test them with: promtool test rules alerts_test.yaml
groups:
  - name: weir
    interval: 10s # with a scrape every 15 s, an outage is known within a minute
    rules:
      - alert: WeirRedisUnreachable
        expr: weir_breakers_open > 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost Redis. weir status gives the cause, and says who holds the ledger."

      - alert: WeirNoLedger
        expr: weir_ledger_groups{holder="nobody"} > 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "Neither Redis nor a peer answers {{ $labels.instance }}, so it decides by each rule's on_outage."

      # A rule with max_wait: 0 falls back by design. Leave such rules out.
      - alert: WeirFallingBack
        expr: |
          sum by (fleet, rule) (rate(weir_decisions_total{source="fallback"}[5m]))
            / sum by (fleet, rule) (rate(weir_decisions_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the decisions of {{ $labels.rule }} are outside the guarantee."

      # This takes a request to cost one token. Scale it for rules with larger costs.
      - alert: WeirOverdraft
        expr: |
          sum by (fleet, rule) (rate(weir_overdraft_tokens_total[5m]))
            / sum by (fleet, rule) (rate(weir_decisions_total{outcome="allowed"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} admits over 10% more than its limits."

      - alert: WeirRedisSlow
        expr: histogram_quantile(0.99, sum by (fleet, instance, le) (rate(weir_sync_duration_seconds_bucket[5m]))) > 0.016
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Round trips from {{ $labels.instance }} to Redis are close to the default maximum wait."

      - alert: WeirRedisNearlyFull
        expr: max by (fleet) (weir_redis_memory_used_bytes / (weir_redis_memory_max_bytes > 0)) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis is over 90% full. When it is full, it refuses syncs or forgets what keys have used."

      - alert: WeirRedisLostData
        expr: sum by (fleet) (increase(weir_redis_rollbacks_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Redis came back empty or older. Some keys may have been given use back."

      - alert: WeirPolicyRefused
        expr: weir_policy_reload_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its policy file, and keeps the old policy."

      - alert: WeirPoliciesDiffer
        expr: count by (fleet) (count by (fleet, hash) (weir_policy_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The nodes of {{ $labels.fleet }} run different policies."

      - alert: WeirGossipSplit
        expr: weir_gossip_peers + 1 < weir_fleet_nodes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not see all its peers. In an outage, each side of the split would have a whole limit."

      - alert: WeirKeyTableFull
        expr: sum by (fleet, instance) (rate(weir_evictions_total{reason="forced"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has more live keys than it may hold, and asks Redis more often."

      - alert: WeirRedisTooSlow
        expr: avg_over_time(weir_redis_slow_shards[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis answers {{ $labels.instance }} later than its maximum wait, so requests that need it fall back."

      - alert: WeirNoticesLost
        expr: |
          (weir_notices_unheard == 1 or rate(weir_notice_messages_dropped_total[5m]) > 0)
            unless weir_breakers_open > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot hear or send notices, so approximate rules are less accurate."

      - alert: WeirOverridesStale
        expr: weir_overrides_stale == 1 unless weir_breakers_open > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reaches Redis, but cannot follow overrides and bans."

      - alert: WeirRuleLeftInShadow
        expr: max by (fleet, rule) (weir_shadow_switch) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} was switched to shadow over six hours ago, and still denies nothing."

      - alert: WeirBansNearlyFull
        expr: max by (fleet) (weir_bans) > 90000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }} has banned over 90,000 keys. Past 100,000, bans end early."

      - alert: WeirSlotsFull
        expr: |
          sum by (fleet, rule) (rate(weir_in_flight_denials_total[5m]))
            / sum by (fleet, rule) (rate(weir_decisions_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of the requests of {{ $labels.rule }} find no slot. Has the backend become slow?"
