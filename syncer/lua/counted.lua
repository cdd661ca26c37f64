-- The shortcut for a report in approximate mode under a calendar quota and any buckets.
-- Like plain.lua, it gives what the full ledger would. It leaves to that whatever happens
-- once in a period: a new window, a key that is not yet in the index, and a threshold.

local TALLY, TALLY_SIZE, SERVED_AT, TALLY_NODE = '<i7i8', 53, 24, 2 ^ 52 -- node, seq

-- talliesInPlace reports whether the record's holders are all tallies, and the last is that
-- of an account's window and needs only its use changed. The sync's meter is at request[p].
local function talliesInPlace(record, holdersAt, p, id, finish, used, capacity)
  local request = request
  local node, seq = unpackRecord(TALLY, record, #record - TALLY_SIZE + 1)
  local level = seq % 128
  if node ~= TALLY_NODE + 4 * id + (#request[p] > 16 and 2 or 1) or seq - level ~= 128 * finish / SECOND then
    return false
  end
  for q = p + 6, p + 5 + request[p + 5] do
    if request[q] > level and used * 100 >= request[q] * capacity then
      return false
    end
  end
  return unpackRecord('<i7', record, holdersAt) >= TALLY_NODE
end

-- This answers the sync at request[p] after reply[n], and returns the new p and n. It
-- returns nothing, and stores nothing, if the sync needs the full ledger.
return function(key, record, p, n)
  local request, reply, now = request, reply, now
  local rest = p + 1 - request[p] -- what follows the tiers
  local report, count, countAt, meter = request[rest], request[rest + 2], request[rest + 3], rest + 8
  local seen = meter + 9 + request[meter + 5]
  local tiers = request[seen]
  local holdersAt, seenRevision = HEADER_SIZE + tiers * ACCOUNT_SIZE + 1, request[seen + 3 * tiers + 1]
  if not record or #record < holdersAt + TALLY_SIZE - 1 then
    return
  end
  local format, accounts, holders, expires, written, revision, lowered, repaired, at = unpackRecord(HEADER, record)
  if format ~= FORMAT or accounts ~= tiers or #record ~= holdersAt + holders * TALLY_SIZE - 1
    or now >= expires or now < written or seenRevision > revision then
    return
  end

  local trusted, states, spare, served = seenRevision >= lowered, '', SATURATION, nil
  local m = n + 6
  p = p + 1
  for _ = 1, tiers do
    local id, rate, capacity, used, aux, edge, idle, entries
    id, rate, capacity, used, aux, edge, idle, entries, at = unpackRecord(ACCOUNT, record, at)
    if id ~= request[p] or rate ~= request[p + 1] or capacity ~= request[p + 2] or entries ~= 0 then
      return
    end
    local seenUsed = request[seen + 1]
    if id % 8 == 2 then
      used = min(used + count, SATURATION)
      if now < aux or now >= edge or countAt < aux or (trusted and seenUsed > used)
        or not talliesInPlace(record, holdersAt, meter, id, edge, used, capacity) then
        return
      end
      served, p = used, p + 5 + request[p + 4]
    else
      local period = (id - id % 8) / 8
      used, aux = refilled(used, aux, rate, period, now - edge)
      used, edge, p = min(used + report, SATURATION), now, p + 4
      if trusted and revision == seenRevision and (seenUsed < used or (seenUsed == used and request[seen + 2] > aux)) then
        used, aux = seenUsed, request[seen + 2]
      end
      idle = now + ceil((used + capacity) * period / rate)
      if idle + SECOND > expires then
        return
      end
    end
    states, spare = states .. pack(ACCOUNT, id, rate, capacity, used, aux, edge, idle, 0), min(spare, capacity - used)
    reply[m + 1], reply[m + 2], reply[m + 3] = used, aux, edge
    m, seen = m + 3, seen + 3
  end

  revision = max(revision + 1, now)
  local servedAt = #record - TALLY_SIZE + SERVED_AT
  store(key, pack(HEADER, FORMAT, tiers, holders, expires, now, revision, lowered, repaired) .. states
    .. record:sub(holdersAt, servedAt - 1) .. pack('<i8', served) .. record:sub(servedAt + 8), expires)
  reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4], reply[n + 5], reply[n + 6] = DECIDED, spare, 0, revision, lowered, repaired
  return seen + 2, m
end
