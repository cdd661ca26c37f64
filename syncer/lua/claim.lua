-- A script of its own, for the queues of thresholds in KEYS. A member's score is the
-- second from which a node may claim it. ARGV has the seconds for which a claim lasts and
-- the most members to claim, or else a member whose claim is to be renewed.

local now = tonumber(redis.call('TIME')[1])
local ends, room, held = now + ARGV[1], tonumber(ARGV[2]), ARGV[3]
if held then
  redis.call('ZADD', KEYS[1], 'XX', ends, held)
  return {}
end

local claimed = {} -- the name of a queue, a member, and so on
for _, key in ipairs(KEYS) do
  for _, member in ipairs(redis.pcall('ZRANGE', key, 0, now, 'BYSCORE', 'LIMIT', 0, room - #claimed / 2)) do
    redis.call('ZADD', key, ends, member)
    claimed[#claimed + 1] = key
    claimed[#claimed + 1] = member
  end
end
return claimed
