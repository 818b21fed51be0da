-- Sends each line of a file once. A line is a path, a space and a JSON body.
-- Meant for one wrk thread. Prints the outcome as a last line of JSON.

local requests, sent = {}, 0

local function fail(reason)
  io.stderr:write(reason, "\n")
  os.exit(1)
end

function init(args)
  wrk.headers["Content-Type"] = "application/json"
  for line in io.lines(args[1]) do
    local path, body = line:match("^(%S+) (.*)$")
    requests[#requests + 1] = wrk.format("POST", path, wrk.headers, body)
  end
end

function request()
  sent = sent + 1
  return requests[sent] or fail("all " .. #requests .. " queries were used, and none may repeat")
end

-- wrk's own count of bad statuses starts at 400.
function response(status, _, body)
  if status ~= 200 then
    fail("a search gave " .. status .. ": " .. body)
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"answers": %d, "microseconds": %d, "p50_microseconds": %d, "socket_errors": %d}',
    summary.requests,
    summary.duration,
    latency:percentile(50),
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end
