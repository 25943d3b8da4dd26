-- For wrk: sends the requests of a file in turn. A line is a path and, after a tab, any JSON body.
local requests, turn = {}, 0

function init(args)
  for line in io.lines(args[1]) do
    local path, body = line:match("([^\t]*)\t(.*)")
    local post = wrk.format("POST", path, { ["Content-Type"] = "application/json" }, body)
    requests[#requests + 1] = body == "" and wrk.format("GET", path) or post
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local failed = 0
  for _, count in pairs(summary.errors) do failed = failed + count end
  local rate = summary.requests / summary.duration * 1e6
  print(string.format("%f %f %d", rate, latency:percentile(99) / 1000, failed))
end
