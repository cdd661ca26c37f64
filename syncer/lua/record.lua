-- A record's tiers through time and changes of plan: the twin of allocation's
-- record.go.

local FOREIGN_TIER_LIFE = 60 * SECOND
local MAX_ACCOUNTS = 16
local LEASE_GRACE = SECOND
local HOLDER_LIFE = 30 * SECOND
local LASTING_PERIOD, LASTING_LIFE, MAX_LASTING = 3600 * SECOND, 24 * 3600 * SECOND, 3
local QUOTA_PERIOD = 24 * LASTING_PERIOD
local MAX_HOLDERS = 32

-- The transaction: the sync in hand and its record.
local sync, node, changed
local accounts, holders, written, revision, lowered, repaired

local function nextRevision()
  return max(revision + 1, now)
end

local function accountOf(id)
  for i = 1, #accounts do
    if accounts[i].id == id then
      return accounts[i]
    end
  end
end

local function expired(h)
  return h.held > 0 and now >= h.finish + LEASE_GRACE
end

local function rewind()
  local step = written - now
  if step <= 0 then
    return
  end
  changed = true
  for _, h in ipairs(holders) do
    h.finish = h.finish - step
  end
  for _, a in ipairs(accounts) do
    if a.log then
      a.at = a.at - step
      for i = 1, #a.log, 2 do
        a.log[i] = a.log[i] - step
      end
    end
  end
end

local function abandoned(a)
  if a.kind == FIXED_WINDOW then
    return now >= a.at or now < a.aux
  end
  return now >= a.idle + FOREIGN_TIER_LIFE
end

local function advanceAndExpire(a)
  if not a.bucket then
    advance(a)
  end
  for i = 1, #holders do
    local h = holders[i]
    if expired(h) then
      if a.bucket and h.finish + LEASE_GRACE > a.at then
        refill(a, h.finish + LEASE_GRACE)
      end
      take(a, h.held, h.finish - 1)
      if h.finish > a.aux then
        a.forfeited = a.forfeited + h.held
      end
    end
  end
  advance(a)
end

local function surplusHolder()
  local oldest, lasting = nil, 0
  for i = 1, #holders do
    local h = holders[i]
    if h.held == 0 and h.finish <= now and h.node ~= node then
      if now >= h.finish + HOLDER_LIFE and h.forfeited == 0 then
        lasting = lasting + 1
      end
      if not oldest or h.finish < holders[oldest].finish then
        oldest = i
      end
    end
  end
  return (lasting > MAX_LASTING or #holders > MAX_HOLDERS) and oldest or nil
end

local function dropExpired()
  local lasting = false
  for i = 1, #accounts do
    lasting = lasting or accounts[i].period >= LASTING_PERIOD
  end
  for i = #holders, 1, -1 do
    local h = holders[i]
    if expired(h) then
      h.forfeited, h.held, h.demand, h.paced, changed = lasting and h.held or 0, 0, 0, false, true
    end
    if now >= h.finish + (lasting and (h.number > 0 or h.forfeited > 0) and LASTING_LIFE or HOLDER_LIFE) then
      remove(holders, i)
    end
  end
  for i in surplusHolder do
    remove(holders, i)
  end
end

local function inheritance(fresh, known)
  local used = 0
  for i = 1, known do
    local a = accounts[i]
    if a.period <= fresh.period or (fresh.bucket and not a.tier) then
      used = max(used, a.capacity - available(a))
    end
  end
  return min(used, fresh.capacity)
end

local function adopt(tier, known)
  local a = tier.account or accountOf(tier.id)
  if a then
    local count = tier.count
    if (a.bucket or tier.carries) and a.used > (sync.report > 0 and 2 or 1) * tier.capacity then
      count = max(count, a.count)
    end
    if not sync.passive and (a.count ~= count or a.capacity ~= tier.capacity) then
      a.count, a.capacity, changed = count, tier.capacity, true
    end
  else
    a = newAccount(tier.id, tier.count, tier.capacity, 0, 0, 0, 0)
    a.tier = tier
    advance(a)
    take(a, inheritance(a, known), now)
    accounts[#accounts + 1], changed = a, changed or known > 0
  end
  tier.account = a
end

local function catchUp()
  local tiers = sync.tiers
  for i = 1, #tiers do
    local a = accountOf(tiers[i].id)
    if a then
      a.tier, tiers[i].account = tiers[i], a
    end
  end
  for i = #accounts, 1, -1 do
    local a = accounts[i]
    if a.tier or not abandoned(a) then
      advanceAndExpire(a)
    else
      remove(accounts, i)
    end
  end
  dropExpired()
  local known = #accounts
  for i = 1, #tiers do
    adopt(tiers[i], known)
  end
  local i = 1
  while #accounts > MAX_ACCOUNTS do
    if accounts[i].tier then
      i = i + 1
    else
      remove(accounts, i)
    end
  end
end

-- charge applies tokens to one tier, or to all if id is zero.
local function charge(id, tokens, at)
  if at > now then
    at = now
  end
  for i = 1, #accounts do
    local a = accounts[i]
    if (id == 0 or a.id == id) and (at >= a.resetAt or at == now) then
      take(a, tokens, at)
      if at < a.aux and a.tier and a.tier.start and at >= a.tier.before then
        a.late = a.late + tokens
      end
    end
  end
  if tokens < 0 then
    lowered = nextRevision()
  end
  changed = true
end

local function chargeEstimates(repeated)
  if sync.report == 0 and sync.count == 0 then
    return
  end
  local counted = false
  for i = 1, #sync.tiers do
    counted = counted or sync.tiers[i].account.period >= QUOTA_PERIOD
  end
  for i = 1, #accounts do
    local a = accounts[i]
    if not counted or a.period < QUOTA_PERIOD then
      if sync.report ~= 0 then
        charge(a.id, sync.report, now)
      end
    elseif sync.count ~= 0 and not repeated then
      charge(a.id, sync.count, sync.countAt)
    end
  end
end

local function undo(cost, at, period)
  at = min(at, now)
  for _, a in ipairs(accounts) do
    if a.period < period then
      -- It is left as it is.
    elseif not a.bucket then
      charge(a.id, -cost, at)
    elseif a.tier and at >= min(a.resetAt, now) then
      a.at = a.at - max(mulDiv(cost, a.period, 0, a.count) - (now - at), 0)
      refill(a, now)
    end
  end
end

local function carryTime(a)
  return carries(a) and min(quotient(a.used, a.count) * a.period, MAX_RECORD_LIFE) or 0
end

local function idleAt(a, held, settled)
  if a.bucket then
    return settled + min(ceil((a.used + held + a.capacity) * a.period / a.count), MAX_RECORD_LIFE)
  elseif a.kind == FIXED_WINDOW then
    return a.at + carryTime(a)
  elseif a.kind == SLIDING_WINDOW then
    return a.at + a.period + carryTime(a)
  end
  return max(settled, a.at) + a.period
end

local function expiry()
  local held, settled, last = 0, now, now
  for i = 1, #holders do
    local h = holders[i]
    if h.finish + HOLDER_LIFE > last then
      last = h.finish + HOLDER_LIFE
    end
    if h.held > 0 then
      held, settled = held + h.held, max(settled, h.finish + LEASE_GRACE)
    end
  end
  for i = 1, #accounts do
    local a = accounts[i]
    if a.tier then
      a.idle = idleAt(a, held, settled)
    end
    last = max(last, a.idle)
  end
  return min(last + SECOND, now + MAX_RECORD_LIFE)
end
