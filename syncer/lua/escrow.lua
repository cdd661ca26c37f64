-- Reports, asks and leases: the twin of allocation's escrow.go.

local CAUTIOUS_LEASE = 0.25
local PACED_LEASE = 2

local function holderOf(node)
  for i = 1, #holders do
    if holders[i].node == node then
      return holders[i]
    end
  end
end

local function enrol(node, seq)
  if not sync.lease and not sync.charges then
    return nil
  end
  local own = holderOf(node)
  if not own then
    own = {node = node, seq = 0, number = 0, spent = 0, held = 0, finish = 0, demand = 0, paced = false}
    holders[#holders + 1] = own
  end
  if own.held == 0 then
    own.finish = now
  end
  own.seq, changed = seq, true
  return own
end

local function lostSinceSeen()
  return sync.revision > revision or (sync.revision > 0 and sync.revision < repaired)
end

local function chargeReport(own)
  local lease = sync.lease
  if lease then
    local spent = min(max(lease.spent - own.spent, 0), own.held)
    if lostSinceSeen() then
      spent = min(max(lease.spent - own.spent, 0), lease.unanswered)
    end
    if spent > 0 then
      charge(0, spent, own.finish - 1)
    end
    own.spent, own.held = lease.spent, min(max(own.held - spent, 0), lease.keep)
  end
  if sync.charges then
    local applied = own.number
    for p = sync.charges + 1, sync.charges + 4 * request[sync.charges], 4 do
      if request[p] > applied then
        charge(request[p + 1], request[p + 2], request[p + 3])
        own.number = request[p]
      end
    end
  end
end

-- poolFor returns the least that is available over the tiers, the same less
-- what other holders have, and whether the tier with that least room is
-- tight: it frees tokens gradually, and is at most half full.
local function poolFor(own)
  local least, leastRoom, tight = math.huge, math.huge, false
  for i = 1, #sync.tiers do
    local a = sync.tiers[i].account
    local gradual, left = a.kind ~= FIXED_WINDOW, available(a)
    local room = left
    for j = 1, #holders do
      local h = holders[j]
      if h ~= own and (gradual or h.finish > a.aux) then
        room = room - h.held
      end
    end
    least = min(least, left)
    if room < leastRoom then
      leastRoom, tight = room, gradual and 2 * left <= a.capacity
    end
  end
  return least, leastRoom, tight
end

local function size(own, room, tight, refused)
  local lease = sync.lease
  room = max(room, 0)
  if lease.want == 0 or lease.demand == 0 or room < lease.floor then
    return 0, false
  end
  local demand, scarce = lease.demand, refused or lease.paced
  for i = 1, #holders do
    local h = holders[i]
    if h ~= own and h.finish > now then
      demand, scarce = demand + h.demand, scarce or h.paced
    end
  end
  local part = room * (lease.demand / demand)
  if scarce and tight and part < lease.want then
    return min(ceil(part * PACED_LEASE), lease.want, room), true
  end
  return min(floor(part * CAUTIOUS_LEASE), lease.want), false
end

local function leaseEnd()
  local finish = now + sync.lease.life
  for i = 1, #accounts do
    local a = accounts[i]
    if a.tier and (a.kind == FIXED_WINDOW or a.kind == SLIDING_WINDOW) then
      finish = min(finish, a.at)
    end
  end
  return finish
end

-- renew returns the result's lease, life, escrow and paced.
local function renew(own, room, tight, holds, refused)
  local pinned = min(sync.lease.pinned + holds, max(room, 0))
  own.demand = sync.lease.demand
  local tokens, paced = size(own, room - pinned, tight, refused)
  local finish = leaseEnd()
  own.held, own.paced, own.finish = max(own.held + holds, pinned + tokens), paced, max(own.finish, finish)
  return pinned + tokens, finish - now, own.held, paced
end

-- grant decides the asks in order, then the next lease. It starts the result
-- after reply[n], and returns the new n.
local function grant(own, n)
  local least, room, tight = poolFor(own)
  local spare = room - (own and own.held or 0)
  reply[n + 1], reply[n + 2], reply[n + 3] = sync.lease and LEASED or DECIDED, spare, least - room
  n = n + 3

  local holds, charged, refused = 0, 0, false
  for p = sync.asks + 1, sync.asks + request[sync.asks] do
    local cost = request[p]
    local hold = cost < 0
    local granted = (hold and -cost or cost) <= spare - holds - charged
    if not granted then
      refused = true
    elseif hold then
      holds = holds - cost
    else
      charged = charged + cost
    end
    n = n + 1
    reply[n] = granted
  end
  if charged > 0 then
    charge(0, charged, now)
  end
  if not sync.lease then
    return n
  end
  reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4] = renew(own, room - charged, tight, holds, refused)
  return n + 4
end
