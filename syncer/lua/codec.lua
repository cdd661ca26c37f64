-- Records to and from their stored form, and syncs from the request.

local LOG_FIELD, LOG_ENTRY_SIZE = 'i7', 14
local HOLDER, HOLDER_SIZE = '<i7i8i8i8i7i7i7B', 53 -- node, seq, number, spent, held, finish, demand, paced
local FORFEITED = 2 -- in place of paced; demand is then the lease
local TALLY_NODE = 2 ^ 52 -- holders from here on are tallies

local function logFormat(fields)
  return '<' .. LOG_FIELD:rep(fields)
end

-- The readers return nothing for what the script cannot have written.
local function readAccount(text, pos)
  if pos + ACCOUNT_SIZE - 1 > #text then
    return
  end
  local id, count, capacity, used, aux, at, idle, entries, after = unpackRecord(ACCOUNT, text, pos)
  local a = newAccount(id, count, capacity, used, aux, at, idle)
  if a.kind < TOKEN_BUCKET or a.kind > LEAKY_BUCKET or a.period < 1 or count < 1 then
    return
  end
  if entries > 0 then
    if not a.log or after + entries * LOG_ENTRY_SIZE - 1 > #text then
      return
    end
    a.log = {unpackRecord(logFormat(2 * entries), text, after)}
    after = remove(a.log)
  end
  return a, after
end

local function readRecord(text)
  if not text or #text < HEADER_SIZE then
    return
  end
  local format, accountCount, holderCount, expires, at, revision, lowered, repaired, pos = unpackRecord(HEADER, text)
  if format ~= FORMAT or now >= expires then
    return
  end
  local accounts, holders, tallies = {}, {}, false
  for i = 1, accountCount do
    accounts[i], pos = readAccount(text, pos)
    if not pos then
      return
    end
  end
  if pos + holderCount * HOLDER_SIZE - 1 ~= #text then
    return
  end
  for _ = 1, holderCount do
    local node, seq, number, spent, held, finish, demand, paced, after = unpackRecord(HOLDER, text, pos)
    if held < 0 or demand < 0 then
      return
    end
    local list = holders
    if node >= TALLY_NODE then
      tallies = tallies or {}
      list = tallies
    end
    list[#list + 1], pos = {
      node = node, seq = seq, number = number, spent = spent,
      held = held, finish = finish, demand = paced == FORFEITED and 0 or demand, paced = paced == 1,
      forfeited = paced == FORFEITED and demand or 0,
    }, after
  end
  return accounts, holders, at, revision, lowered, repaired, tallies
end

local function writeRecord(key, expires, accounts, holders, revision, lowered, repaired)
  local parts = {pack(HEADER, FORMAT, #accounts, #holders, expires, now, revision, lowered, repaired)}
  for i = 1, #accounts do
    local a = accounts[i]
    local fields = a.log and #a.log or 0
    local part = pack(ACCOUNT, a.id, a.count, a.capacity, a.used, a.aux, a.at, a.idle, fields / 2)
    parts[i + 1] = fields > 0 and part .. pack(logFormat(fields), unpack(a.log)) or part
  end
  local n = #parts
  for i = 1, #holders do
    local h = holders[i]
    local demand, paced = h.demand, h.paced and 1 or 0
    if h.forfeited > 0 then
      demand, paced = h.forfeited, FORFEITED
    end
    parts[n + i] = pack(HOLDER, h.node, h.seq, h.number, h.spent, h.held, h.finish, demand, paced)
  end
  store(key, table.concat(parts), expires)
end

-- readTier picks, of a calendar's edges, the two around now and those on either side.
local function readTier(p)
  local tier = {id = request[p], count = request[p + 1], capacity = request[p + 2], carries = request[p + 3], account = false}
  if tier.id % 8 ~= FIXED_WINDOW then
    return tier, p + 4
  end
  local first, last = p + 5, p + 4 + request[p + 4]
  for edge = last - 2, first + 1, -1 do
    if request[edge] <= now then
      tier.before, tier.start, tier.finish, tier.after = unpack(request, edge - 1, edge + 2)
      break
    end
  end
  return tier, last + 1
end

-- readSync returns the sync at request[p], and where the next one starts. Its
-- lists stay in the request: asks, resets, charges and seen are where their lengths are.
local function readSync(p)
  local form = request[p]
  local sync = {
    tiers = {}, report = 0, count = 0, countAt = 0, moved = false, asks = false,
    reset = false, passive = false, look = false,
    resets = 0, lease = false, charges = false, seen = false, revision = 0,
  }
  p = p + 1
  local tiersEnd = p + math.abs(form)
  repeat
    sync.tiers[#sync.tiers + 1], p = readTier(p)
  until p >= tiersEnd
  sync.report, sync.asks, p = request[p], p + 1, p + 2 + request[p + 1]
  if form == 0 then
    return sync, p
  end

  sync.count, sync.countAt, sync.moved, p = request[p], request[p + 1], request[p + 2], p + 3
  sync.reset, sync.passive, sync.look, p = request[p], request[p + 1], request[p + 2], p + 3
  if request[p] then
    sync.label, sync.key, sync.rule, sync.index, sync.queue = unpack(request, p, p + 4)
    sync.levels, p = p + 5, p + 5 + request[p + 5]
  end
  p = p + 1
  sync.resets, p = p, p + 1 + 2 * request[p]
  if request[p] > 0 then
    sync.lease = {
      life = request[p], spent = request[p + 1], keep = request[p + 2], pinned = request[p + 3],
      want = request[p + 4], demand = request[p + 5], floor = request[p + 6], unanswered = request[p + 7],
      age = request[p + 8], paced = request[p + 9],
    }
    p = p + 9
  end
  p = p + 1
  if request[p] > 0 then
    sync.charges = p
  end
  p = p + 1 + 5 * request[p]
  if request[p] > 0 then
    sync.seen, p = p, p + 1 + 3 * request[p]
    sync.revision = request[p]
  end
  return sync, p + 1
end
