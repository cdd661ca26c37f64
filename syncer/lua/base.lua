-- What every part of the script shares: the request, the clock, the reply,
-- exact arithmetic and the stored format.
--
-- Instants and spans are in microseconds. request.go and reply.go give the
-- layout of the two flat arrays.
--
-- A sorted set gains its new members before it loses the old. One that became empty would be
-- deleted, and while its slot migrates Redis would not let the script make it again.

local call, pack, unpackRecord = redis.call, struct.pack, struct.unpack
local ceil, floor, fmod, max, min = math.ceil, math.floor, math.fmod, math.max, math.min

local SECOND = 1e6
local SATURATION = 2 ^ 52
local MAX_RECORD_LIFE = 20 * 366 * 24 * 3600 * SECOND

-- A record is a header, its accounts (each followed by its log) and its holders.
local FORMAT = 1
local HEADER = '<BBI4i7i7i7i7i7' -- format, accounts, holders, expires, at, revision, lowered, repaired
local ACCOUNT = '<i7i7i7i7i7i7i7B' -- id, count, capacity, used, aux, at, idle, log entries
local HEADER_SIZE, ACCOUNT_SIZE = 41, 50

-- The first field of a result.
local STALE, DECIDED, LEASED = 0, 1, 2

local request = cmsgpack.unpack(ARGV[1])

local now = request[1]
if now == 0 then
  local time = call('TIME')
  now = time[1] * SECOND + time[2]
end

local reply = {now, true}

-- mulDiv returns the quotient and remainder of (a * b + carry) / m, exactly. The
-- quotient stops at SATURATION. m is below 2^45, so that a long multiplication
-- in base 128 keeps its remainder below 2^53.
local function mulDiv(a, b, carry, m)
  local product = a * b + carry
  if product < SATURATION then
    local rest = product % m
    return (product - rest) / m, rest
  end
  local aRest = fmod(a, m)
  local aWhole, whole, rest, place = (a - aRest) / m, 0, 0, 1
  while place * 128 <= b do
    place = place * 128
  end
  while place >= 1 do
    local digit = floor(b / place)
    local sum = rest * 128 + aRest * digit
    rest = fmod(sum, m)
    whole = whole * 128 + aWhole * digit + (sum - rest) / m
    b, place = b - digit * place, place / 128
  end
  local sum = rest + carry
  rest = fmod(sum, m)
  whole = whole + (sum - rest) / m
  if whole >= SATURATION then
    return SATURATION, 0
  end
  return whole, rest
end

-- refilled returns a bucket's used and aux after some time.
local function refilled(used, aux, count, period, span)
  if used > 0 and span > 0 then
    local whole
    whole, aux = mulDiv(count, span, aux, period)
    used = used - whole
  end
  if used <= 0 then
    return 0, 0
  end
  return used, aux
end

-- store writes a record and its TTL in one command. The TTL is rounded up to a
-- second, whose text most records of a batch then share: formatting a number
-- is slow. The exact instant is in the record.
local secondTexts, stored = {}, false
local function store(key, record, expires)
  local second = ceil(expires / SECOND)
  local text = secondTexts[second]
  if not text then
    text = string.format('%d', second)
    secondTexts[second] = text
  end
  call('SET', key, record, 'EXAT', text)
  stored = true
end
