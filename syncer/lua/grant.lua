-- Asks and leases: the twin of allocation's grant.go.

local CAUTIOUS_LEASE = 0.25
local LARGE_ASK, RESERVE_LIFE, RESERVE_LEAVES, RESERVE_NODE = 8, 600 * SECOND, 0.75, -1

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

local function leastCapacity()
  local least = math.huge
  for i = 1, #sync.tiers do
    least = min(least, sync.tiers[i].account.capacity)
  end
  return least
end

local function reserve(cost, crowdedOut)
  local h = holderOf(RESERVE_NODE) or (crowdedOut and addHolder(RESERVE_NODE))
  if h and (crowdedOut or 2 * cost > h.spent) then
    h.spent, h.finish, changed = max(h.spent, cost), now + RESERVE_LIFE, true
  end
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

-- competition returns the node's part of the demand, its part of the backlog,
-- and whether any node is paced.
local function competition(own)
  local lease = sync.lease
  local oldest, finish = quotient(lease.life, 2), leaseEnd()
  local ownBacklog = lease.demand * max(min(lease.age, oldest), 1)
  local demand, backlog, paced = lease.demand, ownBacklog, lease.paced
  for i = 1, #holders do
    local h = holders[i]
    if h ~= own and h.finish > now then
      demand, paced = demand + h.demand, paced or h.paced
      local age = now - (h.finish - lease.life)
      if h.finish == finish and finish < now + lease.life then
        age = quotient(lease.age, 2)
      end
      backlog = backlog + h.demand * max(min(age, oldest), 1)
    end
  end
  return lease.demand / demand, ownBacklog / backlog, paced
end

local function size(own, room, tight, refused)
  local lease = sync.lease
  room = max(room, 0)
  if lease.want == 0 or lease.demand == 0 or room < lease.floor then
    return 0, false
  end
  local ofDemand, ofBacklog, paced = competition(own)
  local part = room * ofDemand
  if (refused or paced) and tight and part < lease.want then
    local kept = min(own.held, room)
    return min(kept + floor((room - kept) * ofBacklog + fmod(now, 1000) / 1000), lease.want, room), true
  end
  local most, h = part * CAUTIOUS_LEASE, holderOf(RESERVE_NODE)
  if h then
    most = min(most, max(leastCapacity() - h.spent, 0) * ofDemand * RESERVE_LEAVES)
  end
  return min(floor(most), lease.want), false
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
  local asks = request[sync.asks]
  if sync.lease then
    reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4] = renew(own, room - charged, tight, holds, refused)
  end
  for i = 1, asks do
    local cost = math.abs(request[sync.asks + i])
    if cost > 1 and cost >= quotient(leastCapacity(), LARGE_ASK) then
      reserve(cost, not reply[n - asks + i] and cost <= least - holds - charged)
    end
  end
  return sync.lease and n + 4 or n
end
