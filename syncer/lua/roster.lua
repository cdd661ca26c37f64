-- Heartbeats: the twin of allocation's roster.go.
--
-- The roster is one sorted set, so that neither eviction nor a slot's migration
-- can part its indexes. All scores are zero: entries sort by their bytes, of
-- which the first tells their kind.

local HEARTBEAT_LIFE = 4 * SECOND
local WHOLE_FLEET = 720720000
local PEERS = 3

local EXPIRY = '>c1i7i7' -- 'e', expires, node
local MEMBER = '>c1i7i8i4i7' -- 'm', node, seq, reserved, expires; then the address
local TOTALS = '>c1i4i4i7' -- 't', nodes, reserved, the latest expiry
local PREFIX, PREFIX_SIZE = '>c1i7', 8 -- a peer is 'p', node; then the address

local key = KEYS[#KEYS]
local nodes, reserved, latest = 0, 0, 0

local function range(from, to, limit)
  return call('ZRANGE', key, '[' .. from, '(' .. to, 'BYLEX', 'LIMIT', '0', limit)
end

local function readTotals()
  local kind = call('TYPE', key).ok
  local entry = kind == 'zset' and range('t', 'u', '1')[1]
  if entry and #entry == struct.size(TOTALS) then
    nodes, reserved, latest = select(2, unpackRecord(TOTALS, entry))
    return entry
  elseif kind ~= 'none' then
    call('DEL', key)
  end
end

local function find(node)
  local entry = range(pack(PREFIX, 'm', node), pack(PREFIX, 'm', node + 1), '1')[1]
  if entry then
    local _, _, seq, parts, expires, after = unpackRecord(MEMBER, entry)
    return {node = node, seq = seq, reserved = parts, expires = expires, address = entry:sub(after)}
  end
end

local function entriesOf(m)
  return pack(EXPIRY, 'e', m.expires, m.node),
    pack(MEMBER, 'm', m.node, m.seq, m.reserved, m.expires) .. m.address,
    pack(PREFIX, 'p', m.node) .. m.address
end

-- The arguments of one ZADD and one ZREM, since each command costs more than its work.
local removed, added = {}, {}

local function drop(m)
  local n = #removed
  removed[n + 1], removed[n + 2], removed[n + 3] = entriesOf(m)
  nodes, reserved = nodes - 1, reserved - m.reserved
end

-- addEntry leaves an entry where it is, if it was to be removed.
local function addEntry(entry)
  for i = 1, #removed do
    if removed[i] == entry then
      return table.remove(removed, i)
    end
  end
  local n = #added
  added[n + 1], added[n + 2] = '0', entry
end

local function add(m)
  local expiry, member, peer = entriesOf(m)
  addEntry(expiry)
  addEntry(member)
  if m.address ~= '' then
    addEntry(peer)
  end
  nodes, reserved, latest = nodes + 1, reserved + m.reserved, max(latest, m.expires)
end

local function removeDropped()
  if removed[1] then
    call('ZREM', key, unpack(removed))
    removed = {}
  end
end

local function reap()
  for _, entry in ipairs(range('e', pack(PREFIX, 'e', now + 1), '-1')) do
    local _, _, node = unpackRecord(EXPIRY, entry)
    drop(find(node))
    removeDropped()
  end
end

-- peersOf returns the entries of the nodes that follow one in the ring of ids.
-- If each node joins its successor, the fleet is connected.
local function peersOf(node)
  local peers = range(pack(PREFIX, 'p', node + 1), 'q', PEERS)
  if #peers < PEERS then
    for _, entry in ipairs(range('p', pack(PREFIX, 'p', node), PEERS - #peers)) do
      peers[#peers + 1] = entry
    end
  end
  return peers
end

-- beat returns the size of the fleet and the node's parts, or nothing.
local function beat(node, seq, using, address, leave)
  local old = find(node)
  if old and old.seq >= seq then
    return
  elseif old then
    drop(old)
  end
  if leave then
    return
  end
  local granted = min(floor(WHOLE_FLEET / (nodes + 1)), WHOLE_FLEET - reserved)
  local kept = min(using, old and old.reserved or 0)
  add({node = node, seq = seq, reserved = max(granted, kept), expires = now + HEARTBEAT_LIFE, address = address})
  return nodes, granted
end

-- This answers the heartbeat at request[p] after reply[n].
return function(p, n, node, seq)
  local totals = readTotals()
  reap()
  local fleet, parts = beat(node, seq, request[p], request[p + 1], request[p + 2])
  removed[#removed + 1] = totals
  if nodes > 0 then
    addEntry(pack(TOTALS, 't', nodes, reserved, latest))
  end
  if added[1] then
    call('ZADD', key, unpack(added))
    call('EXPIREAT', key, string.format('%d', ceil(latest / SECOND)))
  end
  removeDropped()
  local peers = fleet and request[p + 1] ~= '' and peersOf(node) or {}
  reply[n + 1], reply[n + 2], reply[n + 3] = fleet or 0, parts or 0, #peers
  for i, entry in ipairs(peers) do
    reply[n + 3 + i] = entry:sub(PREFIX_SIZE + 1)
  end
end
