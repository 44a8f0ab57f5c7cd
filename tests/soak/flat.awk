# Judges lines of RESOURCE OWNER THIRD VALUE. A resource is flat if, for each owner, its peak in the last third of
# the run is at most that in the middle third plus the slack. The table shows the owner nearest to its limit.

function allow(name, amount, percent) {
  names[++count] = name
  fixed[name] = amount
  share[name] = percent / 100
}

BEGIN {
  # In a short run, rings and queues are still being touched for the first time.
  scale = seconds < 120 ? 4 : 1
  allow("resident_KiB", 4096 * scale, 5)
  allow("malloc_KiB", 512 * scale, 5)
  allow("pinned_KiB", 4096 * scale, 5)
  allow("descriptors", 4, 0)
  allow("mappings", 16, 10)
  allow("threads", 2, 0)
  allow("registrations", 32, 10)
  # While a rail fails, its dead queue pairs overlap with the new ones.
  allow("queue_pairs", 4, 25)
}

{
  owners[$2]
  sampled[$1, $2]
  if (!(($1, $2, $3) in peak) || $4 > peak[$1, $2, $3]) peak[$1, $2, $3] = $4 + 0
}

END {
  printf "%-18s %12s %9s %9s %9s\n", "peak by third", "first", "middle", "last", "limit"
  for (i = 1; i <= count; i++) {
    name = names[i]
    worst = ""
    for (owner in owners) {
      if (!((name, owner) in sampled)) continue
      if (!((name, owner, 2) in peak && (name, owner, 3) in peak)) {
        print "soak: too short to judge: a third of the run has no sample of " name " from " owner
        exit 1
      }
      limit = int(peak[name, owner, 2] * (1 + share[name]) + fixed[name])
      excess = peak[name, owner, 3] - limit
      if (worst == "" || excess > worst_excess) { worst = owner; worst_excess = excess; worst_limit = limit }
    }
    if (worst == "") continue
    printf "%-18s %12d %9d %9d %9d  %s%s\n", name, peak[name, worst, 1], peak[name, worst, 2], peak[name, worst, 3],
      worst_limit, worst, (worst_excess > 0 ? " GROWS" : "")
    if (worst_excess > 0) status = 1
  }
  exit status
}
