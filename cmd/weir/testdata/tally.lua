-- A wrk script that counts answers by kind, and prints one line of JSON: the counts,
-- and the times of the first request and the last answer. Run it with one thread.
local ffi = require("ffi")
ffi.cdef [[
  typedef struct { long sec; long nsec; } instant;
  int clock_gettime(int clock, instant *now);
]]
local instant = ffi.new("instant")

local function now()
  ffi.C.clock_gettime(0, instant) -- the wall clock, which is also Redis's
  return tonumber(instant.sec) + tonumber(instant.nsec) / 1e9
end

local function well_formed(headers, body)
  return (tonumber(headers["retry-after"]) or 0) >= 1
    and headers["x-ratelimit-limit"] == "1000"
    and headers["x-ratelimit-remaining"] == "0"
    and (tonumber(headers["x-ratelimit-reset"]) or 0) >= math.floor(first)
    and headers["ratelimit"] and headers["ratelimit-policy"]
    and (headers["content-type"] or ""):find("^application/json")
    and body:find('^{"error":"rate_limit_exceeded","message":"[^"]+"}%s*$')
end

admitted, refused, faulty = 0, 0, 0

function delay()
  first = first or now()
  return 2
end

function response(status, headers, body)
  last = now()
  local lower = {}
  for name, value in pairs(headers) do lower[name:lower()] = value end
  if status == 200 then
    admitted = admitted + 1
    return
  end
  refused = refused + 1
  if status ~= 429 or not well_formed(lower, body) then
    if faulty == 0 then print(status, lower["ratelimit"], body) end
    faulty = faulty + 1
  end
end

local worker
function setup(thread) worker = thread end

function done(summary)
  local e = summary.errors
  print(string.format('{"admitted":%d,"refused":%d,"faulty":%d,"first":%f,"last":%f}',
    worker:get("admitted"), worker:get("refused"),
    worker:get("faulty") + e.connect + e.read + e.write + e.timeout,
    worker:get("first"), worker:get("last")))
end
