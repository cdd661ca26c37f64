-- Requests in flight: the twin of allocation's slots.go.

local LIFE, DEMAND_LIFE, MIN_LEASED_CAP, MAX_IDLE = 5 * SECOND, 250000, 16, 64
local HOLDER, HOLDER_SIZE = '<I7I7I4I4I7', 29 -- node, seq, held, demand, written

-- This answers the report at request[p] after reply[n].
return function(key, record, p, n, node, seq)
  local limit, keep, need, ownDemand = unpack(request, p, p + 3)
  if not record or #record % HOLDER_SIZE ~= 0 then
    record = ''
  end

  local others, previousSeq, previousHeld = {}, 0, 0
  local held, demand, nodes, idle, oldestIdle = 0, ownDemand, 1, 0, nil
  for at = 1, #record, HOLDER_SIZE do
    local hNode, hSeq, hHeld, hDemand, written = unpackRecord(HOLDER, record, at)
    written = min(written, now)
    if now < written + LIFE and hNode == node then
      previousSeq, previousHeld = hSeq, hHeld
    elseif now < written + LIFE then
      others[#others + 1] = pack(HOLDER, hNode, hSeq, hHeld, hDemand, written)
      if hDemand == 0 or now >= written + DEMAND_LIFE then
        hDemand = hHeld
      end
      held, demand, nodes = held + hHeld, demand + hDemand, nodes + min(hDemand, 1)
      if hHeld == 0 then
        idle, oldestIdle = idle + 1, oldestIdle or #others
      end
    end
  end

  local free = max(limit - held, 0)
  if previousSeq >= seq then
    reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4] = min(previousHeld, free), held, false, false
    return
  end

  local roomy = limit >= MIN_LEASED_CAP and 2 * demand <= limit
  local leased = ownDemand > 0 and (roomy or limit >= MIN_LEASED_CAP * nodes)
  local scarce, want = leased and demand > limit, need
  if scarce then
    want = max(want, floor(limit * ownDemand / demand))
  elseif leased then
    want = max(want, ownDemand + min(floor(ownDemand / 2) + 2, floor((limit - demand) / (2 * nodes))))
  end
  local allowed = min(want, free)

  if idle >= MAX_IDLE then
    table.remove(others, oldestIdle)
  end
  others[#others + 1] = pack(HOLDER, node, seq, max(keep, allowed), max(ownDemand, need), now)
  call('SET', key, table.concat(others), 'PX', LIFE / 1000)
  reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4] = allowed, held, leased, scarce
end
