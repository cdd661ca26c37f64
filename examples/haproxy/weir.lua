-- Forward auth for HAProxy: weir_check asks Weir about a request, and weir_headers
-- adds the limit headers to the response of one that was admitted.

local timeout_ms = 15000 -- longer than any rule's queue
local degraded = "x-ratelimit-degraded"
local limit_headers = {"x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "ratelimit", "ratelimit-policy"}

-- describe returns the headers of a check: the request's own, without those that
-- concern its body or its connection.
local function describe(txn)
  local headers = txn.http:req_get_headers()
  for _, name in ipairs({"content-length", "transfer-encoding", "expect", "connection", "upgrade"}) do
    headers[name] = nil
  end
  headers["x-forwarded-method"] = {txn.sf:method()}
  headers["x-forwarded-uri"] = {txn.sf:pathq()}
  headers["x-forwarded-host"] = headers["host"]
  headers["x-forwarded-for"] = {txn.sf:src()}
  return headers
end

local function refuse(txn, answer)
  local reply = txn:reply({status = answer.status, body = answer.body})
  for name, values in pairs(answer.headers) do
    for _, value in pairs(values) do
      reply:add_header(name, value)
    end
  end
  txn:done(reply)
end

core.register_action("weir_check", {"http-req"}, function(txn, url)
  local answer = core.httpclient():get({url = url, headers = describe(txn), timeout = timeout_ms})
  if answer.status ~= 200 then
    return refuse(txn, answer)
  end
  txn.http:req_del_header(degraded)
  if answer.headers[degraded] then
    txn.http:req_set_header(degraded, answer.headers[degraded][0])
  end
  txn:set_priv(answer.headers)
  txn:set_var("txn.weir_admitted", true)
end, 1)

core.register_action("weir_headers", {"http-res"}, function(txn)
  local headers = txn:get_priv()
  for _, name in ipairs(limit_headers) do
    if headers[name] then
      txn.http:res_set_header(name, headers[name][0])
    end
  end
end)
