-- What a record keeps of each period of a quota: the twin of allocation's tally.go.
-- doc.go describes the stored form.

local UNFILED, FILED, NAMED, FORFEITS = 0, 1, 2, 3
local LEVELS, ID_SIZE, INDEX_PREFIX_SIZE = 128, 16, 32
local INDEX_LIFE, CROSSING_LIFE = 64 * 24 * 3600, 7 * 24 * 3600 -- in seconds

local tallies, members, crossings

local function find(id, finish)
  local second = floor(finish / SECOND)
  for i = 1, #tallies do
    if tallies[i].id == id and tallies[i].second == second then
      return tallies[i]
    end
  end
end

local function add(a, finish, keep)
  local t = {id = a.id, second = floor(finish / SECOND), keep = keep, served = 0, limit = a.capacity, forfeited = 0, level = 0, filed = UNFILED}
  tallies[#tallies + 1] = t
  return t
end

-- open reads the tallies from their holders, before any window rolls. A release that
-- keeps none may have charged the accounts since they were written.
local function open(stored)
  tallies, members, crossings = {}, false, false
  for i = 1, stored and #stored or 0 do
    local h = stored[i]
    local filed, level = h.node % 4, h.seq % LEVELS
    local id, second = (h.node - TALLY_NODE - filed) / 4, (h.seq - level) / LEVELS
    if now >= h.finish then
      -- The period after it has ended too.
    elseif filed ~= FORFEITS then
      tallies[#tallies + 1] = {id = id, second = second, keep = h.finish, served = h.spent, limit = h.number, forfeited = 0, level = level, filed = filed}
    elseif tallies[1] then
      tallies[#tallies].forfeited = h.spent
    end
  end
  for i = 1, tallies[1] and #accounts or 0 do
    local a = accounts[i]
    local t = a.kind == FIXED_WINDOW and find(a.id, a.at)
    if t then
      t.served, t.limit = max(a.used - t.forfeited, 0), a.capacity
    end
  end
end

local function file(t, start, key)
  local state = #sync.label > ID_SIZE and NAMED or FILED
  if sync.index > 0 and t.filed ~= state then
    members = members or {}
    members[#members + 1] = pack('>I8I8c16I8I8', t.id, t.second, key, start, t.keep) .. sync.label
    t.filed = state
  end
end

local function tallyLate(a)
  local t = find(a.id, a.aux) or add(a, a.aux, a.at)
  t.served = bounded(t.served + a.late)
  if t.filed == UNFILED then
    file(t, a.tier.before, sync.key)
  end
end

local function raiseLevels(t, a, start, finish)
  local used = a.capacity - available(a)
  for p = sync.levels + 1, sync.levels + request[sync.levels] do
    local level = request[p]
    if level > t.level and used * 100 >= level * a.capacity then
      t.level, crossings = level, crossings or {}
      crossings[#crossings + 1] = pack('>BI8I8I8I8I8s', level, a.id, start, finish, used, a.capacity, sync.rule) .. sync.label
    end
  end
end

local function tallyCurrent(a, metered)
  local start, finish = a.aux, a.at
  if a.kind ~= FIXED_WINDOW then
    start, finish = window(a)
  end
  local t, tier = find(a.id, finish), a.tier
  if not t then
    if not metered or a.used == 0 then
      return
    end
    t = add(a, finish, tier.start and max(tier.finish > finish and tier.finish or tier.after, finish) or finish)
  end
  t.forfeited = min(bounded(t.forfeited + a.forfeited), a.used)
  t.served, t.limit = a.used - t.forfeited, a.capacity
  if metered and tier.start then
    file(t, start, sync.key)
  end
  if metered and sync.queue > 0 then
    raiseLevels(t, a, start, finish)
  end
end

local function addTallyHolder(t, state, spent)
  holders[#holders + 1] = {
    node = TALLY_NODE + t.id * 4 + state, seq = t.second * LEVELS + t.level, number = t.limit, spent = spent,
    held = 0, finish = t.keep, demand = 0, paced = false, forfeited = 0,
  }
end

-- update follows the accounts of a record that is about to be written.
local function update()
  for i = 1, #accounts do
    local a = accounts[i]
    if a.period >= QUOTA_PERIOD then
      local metered = sync.label and a.tier and (a.tier.start or request[sync.levels] > 0)
      if metered and a.tier.start and a.late ~= 0 then
        tallyLate(a)
      end
      if metered or a.kind == FIXED_WINDOW then
        tallyCurrent(a, metered)
      end
    end
  end
  for i = 1, #tallies do
    local t = tallies[i]
    addTallyHolder(t, t.filed, t.served)
    if t.forfeited > 0 then
      addTallyHolder(t, FORFEITS, t.forfeited)
    end
  end
end

-- replace adds a member to a sorted set, in place of some others or of a value of another type.
local function replace(key, score, member, life, ...)
  local old = redis.pcall('ZRANGE', key, ...)
  if old.err then
    call('DEL', key)
  end
  call('ZADD', key, score, member)
  for _, other in ipairs(old) do
    if other ~= member then
      call('ZREM', key, other)
    end
  end
  call('EXPIREAT', key, ceil(now / SECOND) + life)
end

-- Each new member of an index clears away two whose next period has ended. A period of the
-- calendar is at most a sixteenth longer than its tier's.
local function addToIndex(key, member)
  local prefix = member:sub(1, INDEX_PREFIX_SIZE)
  replace(key, 0, member, INDEX_LIFE, '[' .. prefix, '(' .. prefix .. '\255', 'BYLEX')
  local id = unpackRecord('>I8', member)
  local ended = floor((now - id / 8 * 17 / 16) / SECOND)
  local old = call('ZRANGE', key, '[' .. pack('>I8', id), '(' .. pack('>I8I8', id, ended), 'BYLEX', 'LIMIT', 0, 2)
  if old[1] then
    call('ZREM', key, unpack(old))
  end
end

-- publish comes after the record's own write, at which a Redis that is full refuses the call.
local function publish()
  for i = 1, members and #members or 0 do
    addToIndex(KEYS[sync.index], members[i])
  end
  local second = floor(now / SECOND)
  for i = 1, crossings and #crossings or 0 do
    replace(KEYS[sync.queue], second, crossings[i], CROSSING_LIFE, 0, second - CROSSING_LIFE, 'BYSCORE', 'LIMIT', 0, 2)
  end
end

return {open = open, update = update, publish = publish}
