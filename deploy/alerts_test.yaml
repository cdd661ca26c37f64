# Each alert is checked just before it is due, and after, beside series that must not fire it.
rule_files: [alerts.yaml]
evaluation_interval: 10s
tests:
  - name: an outage of 25 s that two scrapes see, but not a blip
    interval: 15s
    input_series:
      - {series: 'weir_breakers_open{fleet="weir",instance="a"}', values: 0 0 0 0 1 1 0+0x30}
      - {series: 'weir_breakers_open{fleet="weir",instance="b"}', values: 0 0 0 0 1 0+0x30}
    alert_rule_test:
      - {alertname: WeirRedisUnreachable, eval_time: 1m}
      - alertname: WeirRedisUnreachable
        eval_time: 1m20s
        exp_alerts:
          - exp_labels: {severity: critical, fleet: weir, instance: a}
            exp_annotations:
              summary: "a has lost Redis. weir status gives the cause, and says who holds the ledger."

  - name: nobody holds the ledger, but not peers that stand in
    interval: 15s
    input_series:
      - {series: 'weir_ledger_groups{fleet="weir",instance="a",holder="nobody"}', values: 0 0 0 0 128+0x30}
      - {series: 'weir_ledger_groups{fleet="weir",instance="b",holder="nobody"}', values: 0 0 0 0 128 0+0x30}
      - {series: 'weir_ledger_groups{fleet="weir",instance="b",holder="peers"}', values: 0 0 0 0 0 100+0x30}
    alert_rule_test:
      - {alertname: WeirNoLedger, eval_time: 1m}
      - alertname: WeirNoLedger
        eval_time: 1m20s
        exp_alerts:
          - exp_labels: {severity: critical, fleet: weir, instance: a, holder: nobody}
            exp_annotations:
              summary: "Neither Redis nor a peer answers a, so it decides by each rule's on_outage."

  - name: 5% fallbacks, but not 0.5%
    interval: 1m
    input_series:
      - {series: 'weir_decisions_total{fleet="weir",instance="a",rule="api",outcome="allowed",source="lease"}', values: 0+950x30}
      - {series: 'weir_decisions_total{fleet="weir",instance="a",rule="api",outcome="allowed",source="fallback"}', values: 0+50x30}
      - {series: 'weir_decisions_total{fleet="weir",instance="a",rule="web",outcome="allowed",source="lease"}', values: 0+995x30}
      - {series: 'weir_decisions_total{fleet="weir",instance="a",rule="web",outcome="allowed",source="fallback"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: WeirFallingBack, eval_time: 4m}
      - alertname: WeirFallingBack
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, rule: api}
            exp_annotations:
              summary: "Over 1% of the decisions of api are outside the guarantee."

  - name: an overdraft of 20%, but not the default tolerance
    interval: 1m
    input_series:
      - {series: 'weir_decisions_total{fleet="weir",instance="a",rule="api",outcome="allowed",source="lease"}', values: 0+1000x30}
      - {series: 'weir_overdraft_tokens_total{fleet="weir",instance="a",rule="api"}', values: 0+200x30}
      - {series: 'weir_decisions_total{fleet="weir",instance="a",rule="web",outcome="allowed",source="lease"}', values: 0+1000x30}
      - {series: 'weir_overdraft_tokens_total{fleet="weir",instance="a",rule="web"}', values: 0+50x30}
    alert_rule_test:
      - {alertname: WeirOverdraft, eval_time: 9m}
      - alertname: WeirOverdraft
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, rule: api}
            exp_annotations:
              summary: "api admits over 10% more than its limits."

  - name: a tenth of round trips slow, but not one in a thousand
    interval: 1m
    input_series:
      - {series: 'weir_sync_duration_seconds_bucket{fleet="weir",instance="a",le="0.016"}', values: 0+900x30}
      - {series: 'weir_sync_duration_seconds_bucket{fleet="weir",instance="a",le="0.032"}', values: 0+1000x30}
      - {series: 'weir_sync_duration_seconds_bucket{fleet="weir",instance="a",le="+Inf"}', values: 0+1000x30}
      - {series: 'weir_sync_duration_seconds_bucket{fleet="weir",instance="b",le="0.016"}', values: 0+999x30}
      - {series: 'weir_sync_duration_seconds_bucket{fleet="weir",instance="b",le="0.032"}', values: 0+1000x30}
      - {series: 'weir_sync_duration_seconds_bucket{fleet="weir",instance="b",le="+Inf"}', values: 0+1000x30}
    alert_rule_test:
      - {alertname: WeirRedisSlow, eval_time: 9m}
      - alertname: WeirRedisSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, instance: a}
            exp_annotations:
              summary: "Round trips from a to Redis are close to the default maximum wait."

  - name: 95% of maxmemory, but not half, nor no maximum
    interval: 1m
    input_series:
      - {series: 'weir_redis_memory_used_bytes{fleet="weir",instance="a"}', values: 95+0x30}
      - {series: 'weir_redis_memory_max_bytes{fleet="weir",instance="a"}', values: 100+0x30}
      - {series: 'weir_redis_memory_used_bytes{fleet="roomy"}', values: 50+0x30}
      - {series: 'weir_redis_memory_max_bytes{fleet="roomy"}', values: 100+0x30}
      - {series: 'weir_redis_memory_used_bytes{fleet="unbounded"}', values: 95+0x30}
      - {series: 'weir_redis_memory_max_bytes{fleet="unbounded"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: WeirRedisNearlyFull, eval_time: 4m}
      - alertname: WeirRedisNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir}
            exp_annotations:
              summary: "Redis is over 90% full. When it is full, it refuses syncs or forgets what keys have used."

  - name: a rollback
    interval: 1m
    input_series:
      - {series: 'weir_redis_rollbacks_total{fleet="weir",instance="a"}', values: 0+0x4 1+0x30}
    alert_rule_test:
      - {alertname: WeirRedisLostData, eval_time: 4m}
      - alertname: WeirRedisLostData
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir}
            exp_annotations:
              summary: "Redis came back empty or older. Some keys may have been given use back."

  - name: a bad policy file
    interval: 1m
    input_series:
      - {series: 'weir_policy_reload_failed{fleet="weir",instance="a"}', values: 0 0 1+0x30}
      - {series: 'weir_policy_reload_failed{fleet="weir",instance="b"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: WeirPolicyRefused, eval_time: 2m}
      - alertname: WeirPolicyRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, instance: a}
            exp_annotations:
              summary: "a cannot use its policy file, and keeps the old policy."

  - name: two policies for longer than a rollout
    interval: 1m
    input_series:
      - {series: 'weir_policy_info{fleet="weir",instance="a",hash="1"}', values: 1+0x30}
      - {series: 'weir_policy_info{fleet="weir",instance="b",hash="2"}', values: 1+0x30}
      - {series: 'weir_policy_info{fleet="agreed",instance="c",hash="1"}', values: 1+0x30}
      - {series: 'weir_policy_info{fleet="agreed",instance="d",hash="1"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: WeirPoliciesDiffer, eval_time: 14m}
      - alertname: WeirPoliciesDiffer
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir}
            exp_annotations:
              summary: "The nodes of weir run different policies."

  - name: a node that misses a peer
    interval: 1m
    input_series:
      - {series: 'weir_gossip_peers{fleet="weir",instance="a"}', values: 1+0x30}
      - {series: 'weir_fleet_nodes{fleet="weir",instance="a"}', values: 3+0x30}
      - {series: 'weir_gossip_peers{fleet="weir",instance="b"}', values: 2+0x30}
      - {series: 'weir_fleet_nodes{fleet="weir",instance="b"}', values: 3+0x30}
    alert_rule_test:
      - {alertname: WeirGossipSplit, eval_time: 9m}
      - alertname: WeirGossipSplit
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, instance: a}
            exp_annotations:
              summary: "a does not see all its peers. In an outage, each side of the split would have a whole limit."

  - name: forced evictions, but not idle ones
    interval: 1m
    input_series:
      - {series: 'weir_evictions_total{fleet="weir",instance="a",reason="forced"}', values: 0+10x30}
      - {series: 'weir_evictions_total{fleet="weir",instance="b",reason="idle"}', values: 0+10x30}
      - {series: 'weir_evictions_total{fleet="weir",instance="b",reason="forced"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: WeirKeyTableFull, eval_time: 9m}
      - alertname: WeirKeyTableFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, instance: a}
            exp_annotations:
              summary: "a has more live keys than it may hold, and asks Redis more often."

  - name: a slow shard, but not a slow minute
    interval: 1m
    input_series:
      - {series: 'weir_redis_slow_shards{fleet="weir",instance="a"}', values: 1+0x30}
      - {series: 'weir_redis_slow_shards{fleet="weir",instance="b"}', values: 0 0 0 1 0+0x30}
    alert_rule_test:
      - {alertname: WeirRedisTooSlow, eval_time: 4m}
      - alertname: WeirRedisTooSlow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, instance: a}
            exp_annotations:
              summary: "Redis answers a later than its maximum wait, so requests that need it fall back."

  - name: notices that are unheard or dropped, but not in an outage
    interval: 1m
    input_series:
      - {series: 'weir_notices_unheard{fleet="weir",instance="a"}', values: 1+0x30}
      - {series: 'weir_notices_unheard{fleet="weir",instance="b"}', values: 1+0x30}
      - {series: 'weir_breakers_open{fleet="weir",instance="b"}', values: 1+0x30}
      - {series: 'weir_notice_messages_dropped_total{fleet="weir",instance="c"}', values: 0+5x30}
      - {series: 'weir_notice_messages_dropped_total{fleet="weir",instance="d"}', values: 5+0x30}
    alert_rule_test:
      - {alertname: WeirNoticesLost, eval_time: 9m}
      - alertname: WeirNoticesLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, instance: a}
            exp_annotations:
              summary: "a cannot hear or send notices, so approximate rules are less accurate."
          - exp_labels: {severity: warning, fleet: weir, instance: c}
            exp_annotations:
              summary: "c cannot hear or send notices, so approximate rules are less accurate."

  - name: stale overrides, but not in an outage
    interval: 1m
    input_series:
      - {series: 'weir_overrides_stale{fleet="weir",instance="a"}', values: 1+0x30}
      - {series: 'weir_overrides_stale{fleet="weir",instance="b"}', values: 1+0x30}
      - {series: 'weir_breakers_open{fleet="weir",instance="b"}', values: 1+0x30}
      - {series: 'weir_overrides_stale{fleet="weir",instance="c"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: WeirOverridesStale, eval_time: 4m}
      - alertname: WeirOverridesStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, instance: a}
            exp_annotations:
              summary: "a reaches Redis, but cannot follow overrides and bans."

  - name: six hours in shadow, but not one
    interval: 1m
    input_series:
      - {series: 'weir_shadow_switch{fleet="weir",instance="a",rule="api"}', values: 1+0x400}
      - {series: 'weir_shadow_switch{fleet="weir",instance="a",rule="web"}', values: 1+0x60 0+0x340}
    alert_rule_test:
      - {alertname: WeirRuleLeftInShadow, eval_time: 359m}
      - alertname: WeirRuleLeftInShadow
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, rule: api}
            exp_annotations:
              summary: "api was switched to shadow over six hours ago, and still denies nothing."

  - name: 95,000 bans, but not 50,000 on each of two nodes
    interval: 1m
    input_series:
      - {series: 'weir_bans{fleet="weir",instance="a"}', values: 50000+0x9 95000+0x30}
      - {series: 'weir_bans{fleet="weir",instance="b"}', values: 50000+0x9 95000+0x30}
    alert_rule_test:
      - {alertname: WeirBansNearlyFull, eval_time: 14m}
      - alertname: WeirBansNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir}
            exp_annotations:
              summary: "weir has banned over 90,000 keys. Past 100,000, bans end early."

  - name: a fifth of requests without a slot, but not a twentieth
    interval: 1m
    input_series:
      - {series: 'weir_decisions_total{fleet="weir",instance="a",rule="api"}', values: 0+1000x30}
      - {series: 'weir_in_flight_denials_total{fleet="weir",instance="a",rule="api"}', values: 0+200x30}
      - {series: 'weir_decisions_total{fleet="weir",instance="a",rule="web"}', values: 0+1000x30}
      - {series: 'weir_in_flight_denials_total{fleet="weir",instance="a",rule="web"}', values: 0+50x30}
    alert_rule_test:
      - {alertname: WeirSlotsFull, eval_time: 14m}
      - alertname: WeirSlotsFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: weir, rule: api}
            exp_annotations:
              summary: "Over 10% of the requests of api find no slot. Has the backend become slow?"
