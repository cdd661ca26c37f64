-- The shortcut for the commonest sync, which only asks of a single bucket or
-- reports to it. It gives what the full ledger would, without building a table.

local PLAIN_RECORD, PLAIN_SIZE = HEADER .. ACCOUNT, HEADER_SIZE + ACCOUNT_SIZE

-- syncPlain answers the sync at request[p] after reply[n], and returns the new p
-- and n. It returns nothing, and does nothing, if the record has more to it
-- than the same bucket.
local function syncPlain(key, record, p, n)
  local request, reply, now = request, reply, now
  local id, count, capacity, report, asks = request[p + 1], request[p + 2], request[p + 3], request[p + 5], request[p + 6]
  local period = (id - id % 8) / 8
  local used, aux, revision, lowered, repaired = 0, 0, 0, 0, 0

  if record then
    if #record ~= PLAIN_SIZE then
      return
    end
    local format, accounts, holders, expires, at, hadID, hadCount, hadCapacity, refilledAt, _, entries
    format, accounts, holders, expires, at, revision, lowered, repaired,
      hadID, hadCount, hadCapacity, used, aux, refilledAt, _, entries = unpackRecord(PLAIN_RECORD, record)
    if format ~= FORMAT or accounts ~= 1 or holders ~= 0 or entries ~= 0 or now >= expires or now < at
      or hadID ~= id or hadCount ~= count or hadCapacity ~= capacity then
      return
    end
    used, aux = refilled(used, aux, count, period, now - refilledAt)
  end

  used = min(used + report, SATURATION)
  local spare = capacity - used
  local left = spare
  reply[n + 1], reply[n + 2], reply[n + 3] = DECIDED, spare, 0
  p, n = p + 6, n + 3
  for i = 1, asks do
    local cost = request[p + i]
    local granted = cost <= left
    if granted then
      left = left - cost
    end
    reply[n + i] = granted
  end
  n = n + asks

  if left < spare or report > 0 then
    used, revision = capacity - left, revision < now and now or revision + 1
    local refill = ceil((used + capacity) * period / count)
    local idle = now + (refill < MAX_RECORD_LIFE and refill or MAX_RECORD_LIFE)
    local expires = refill + SECOND < MAX_RECORD_LIFE and idle + SECOND or now + MAX_RECORD_LIFE
    store(key, pack(PLAIN_RECORD, FORMAT, 1, 0, expires, now, revision, lowered, repaired,
      id, count, capacity, used, aux, now, idle, 0), expires)
  end
  reply[n + 1], reply[n + 2], reply[n + 3] = revision, lowered, repaired
  reply[n + 4], reply[n + 5], reply[n + 6] = used, aux, now
  return p + asks + 1, n + 6
end
