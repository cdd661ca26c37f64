-- The five algorithms: the twin of allocation's state.go and log.go, which say
-- what an account's used, aux and at mean for each. A log is a flat array of
-- instant, tokens, instant, tokens and so on.

local TOKEN_BUCKET, FIXED_WINDOW, SLIDING_WINDOW, SLIDING_LOG, LEAKY_BUCKET = 1, 2, 3, 4, 5
local MAX_LOG_ENTRIES = 100

local insert, remove = table.insert, table.remove

local function newAccount(id, count, capacity, used, aux, at, idle)
  local kind = id % 8
  return {
    id = id, kind = kind, period = (id - kind) / 8, count = count, capacity = capacity,
    used = used, aux = aux, at = at, idle = idle,
    bucket = kind == TOKEN_BUCKET or kind == LEAKY_BUCKET,
    log = kind == SLIDING_LOG and {},
    tier = false, -- the tier of the sync in hand that names the account
    resetAt = 0, forfeited = 0, late = 0,
  }
end

local function bounded(tokens)
  return tokens < 0 and 0 or tokens > SATURATION and SATURATION or tokens
end

local function removeEntry(log, i)
  remove(log, i + 1)
  remove(log, i)
end

local function forget(a, upTo)
  local log, old = a.log, 0
  local size = #log
  while old < size and log[old + 1] <= upTo do
    a.used, old = a.used - log[old + 2], old + 2
  end
  if old > 0 then
    a.log = {unpack(log, old + 1, size)}
  end
end

local function compact(log)
  if #log <= 2 * MAX_LOG_ENTRIES then
    return
  end
  local best, least = 1, math.huge
  for i = 1, #log - 3, 2 do
    local delay = log[i + 1] * (log[i + 2] - log[i])
    if delay < least then
      best, least = i, delay
    end
  end
  log[best + 3] = log[best + 3] + log[best + 1]
  removeEntry(log, best)
end

local function unlog(a, tokens, i)
  local log = a.log
  while tokens > 0 and log[i] do
    local taken = min(tokens, log[i + 1])
    tokens, a.used, log[i + 1] = tokens - taken, a.used - taken, log[i + 1] - taken
    if log[i + 1] == 0 then
      removeEntry(log, i)
    end
  end
end

local function addToLog(a, tokens, at)
  tokens = min(tokens, SATURATION - a.used)
  if tokens == 0 then
    return
  end
  local log = a.log
  local i = #log + 1
  while i > 1 and log[i - 2] >= at do
    i = i - 2
  end
  if tokens < 0 then
    return unlog(a, -tokens, i)
  end
  if log[i] == at then
    log[i + 1] = log[i + 1] + tokens
  else
    insert(log, i, at)
    insert(log, i + 1, tokens)
    compact(log)
  end
  a.used, a.at = a.used + tokens, max(a.at, at)
end

-- window returns the start and end of the window that holds now.
local function window(a)
  local tier = a.tier
  if tier and tier.start then
    return tier.start, tier.finish
  end
  local start = now - now % a.period
  return start, start + a.period
end

local function refill(a, to)
  a.used, a.aux = refilled(a.used, a.aux, a.count, a.period, to - a.at)
  a.at = to
end

local function carries(a)
  return a.tier and a.tier.carries
end

local function quotient(a, b)
  return (a - fmod(a, b)) / b
end

local function carried(a, used, windows)
  if not carries(a) or windows > quotient(used, a.count) then
    return 0
  end
  return used - windows * a.count
end

local function rollFixed(a)
  if now >= a.aux and now < a.at then
    return
  end
  local start, finish = window(a)
  if now >= a.at then
    a.used = carried(a, a.used, quotient(finish - a.at, a.period))
  end
  a.aux, a.at = start, finish
end

local function rollSliding(a)
  if now >= a.at - a.period and now < a.at then
    return
  end
  local _, finish = window(a)
  if finish > a.at and carries(a) then
    local previous = carried(a, a.used, quotient(finish - a.at, a.period) - 1)
    a.used = carried(a, previous, 1)
    a.aux = previous - a.used
  elseif finish == a.at + a.period then
    a.used, a.aux = 0, a.used
  elseif finish > a.at then
    a.used, a.aux = 0, 0
  end
  a.at = finish
end

local function advance(a)
  if a.bucket then
    refill(a, now)
  elseif a.kind == FIXED_WINDOW then
    rollFixed(a)
  elseif a.kind == SLIDING_WINDOW then
    rollSliding(a)
  else
    forget(a, now - a.period)
  end
end

local function available(a)
  local left = a.capacity - a.used
  if a.kind == SLIDING_WINDOW and a.aux > 0 then
    left = left - mulDiv(a.aux, a.at - now, a.period - 1, a.period)
  end
  return left
end

local function entryFreeing(a, tokens)
  for i = 1, #a.log, 2 do
    tokens = tokens - a.log[i + 1]
    if tokens <= 0 then
      return a.log[i]
    end
  end
  return a.at
end

local function chargeLog(a, tokens, at)
  local over = min(a.used + tokens - a.capacity, tokens)
  if over > 0 and carries(a) then
    addToLog(a, tokens - over, at)
    local periods = max(quotient(over + quotient(a.capacity, 2), a.capacity), 1)
    local span = min(periods * a.period, MAX_RECORD_LIFE)
    tokens, at = over, min(entryFreeing(a, a.used - a.capacity + quotient(over + 1, 2)) + span, at + MAX_RECORD_LIFE)
  end
  addToLog(a, tokens, at)
end

-- take charges tokens spent at an instant, or gives them back if negative.
-- Another plan's bucket is not run into debt.
local function take(a, tokens, at)
  if a.bucket then
    if not a.tier then
      tokens = min(tokens, max(a.capacity - a.used, 0))
    end
    a.used = bounded(a.used + tokens)
    if a.used == 0 then
      a.aux = 0
    end
  elseif a.kind == FIXED_WINDOW then
    if at >= a.aux then
      a.used = bounded(a.used + tokens)
    end
  elseif a.kind == SLIDING_WINDOW then
    if at >= a.at - a.period then
      a.used = bounded(a.used + tokens)
    elseif at >= a.at - 2 * a.period then
      a.aux = bounded(a.aux + tokens)
    end
  elseif at > now - a.period then
    chargeLog(a, tokens, at)
  end
end
