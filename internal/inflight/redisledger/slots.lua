-- One report about one key. This is the twin of inflight.Ledger, which explains it.
-- ARGV: node, seq, limit, keep, need, demand, and in tests the time.
local LIFE, DEMAND_LIFE, MIN_LEASE, MAX_IDLE = 5000000, 250000, 16, 64
local HOLDER, HOLDER_SIZE = '<I7I7I4I4I7', 29

local node, seq, limit = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local keep, need, ownDemand = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local now = tonumber(ARGV[7])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- MGET, unlike GET, takes a value of another type for none.
local record = redis.call('MGET', KEYS[1])[1]
if not record or #record % HOLDER_SIZE ~= 0 then record = '' end

local others, previousSeq, previousHeld = {}, 0, 0
local held, demand, nodes, idle, oldestIdle = 0, ownDemand, 1, 0, nil
for at = 1, #record, HOLDER_SIZE do
  local hNode, hSeq, hHeld, hDemand, written = struct.unpack(HOLDER, record, at)
  written = math.min(written, now)
  if now < written + LIFE then
    if hNode == node then
      previousSeq, previousHeld = hSeq, hHeld
    else
      others[#others + 1] = struct.pack(HOLDER, hNode, hSeq, hHeld, hDemand, written)
      if hDemand == 0 or now >= written + DEMAND_LIFE then hDemand = hHeld end
      held, demand, nodes = held + hHeld, demand + hDemand, nodes + math.min(hDemand, 1)
      if hHeld == 0 then idle, oldestIdle = idle + 1, oldestIdle or #others end
    end
  end
end

local free = math.max(limit - held, 0)
if previousSeq >= seq then return {math.min(previousHeld, free), held, 0, 0} end

local roomy = limit >= MIN_LEASE and 2 * demand <= limit
local leased = ownDemand > 0 and (roomy or limit >= MIN_LEASE * nodes)
local scarce, want = leased and demand > limit, need
if scarce then
  want = math.max(want, math.floor(limit * ownDemand / demand))
elseif leased then
  local spare = math.min(math.floor(ownDemand / 2) + 2, math.floor((limit - demand) / (2 * nodes)))
  want = math.max(want, ownDemand + spare)
end
local allowed = math.min(want, free)

if idle >= MAX_IDLE then table.remove(others, oldestIdle) end
others[#others + 1] = struct.pack(HOLDER, node, seq, math.max(keep, allowed), math.max(ownDemand, need), now)
redis.call('SET', KEYS[1], table.concat(others), 'PX', LIFE / 1000)
return {allowed, held, leased and 1 or 0, scarce and 1 or 0}
