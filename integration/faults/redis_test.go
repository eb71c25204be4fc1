//go:build linux

package faults

import (
	"flag"
	"strconv"
	"time"

	"github.com/mcp-streamd/streamd/internal/testkit/redistest"
	"github.com/mcp-streamd/streamd/internal/testkit/testproc"
)

var faketime = flag.String("faketime", "", "the path of libfaketimeMT.so.1, without which Redis's clock is not stepped")

func (d *deployment) startRedis(appendfsync string) {
	node := redistest.Standalone(d.t,
		"logfile "+strconv.Quote(d.logFile("redis").Name()), "dir "+strconv.Quote(d.dataDir),
		"appendonly yes", "appendfsync "+appendfsync, "auto-aof-rewrite-min-size 8mb", "maxmemory-policy noeviction",
	).Nodes[0]
	d.addClockFaults(node)
	d.shareRedis(func(hop string) string { return "redis://" + d.link(hop, node.Addr, true) + d.redisQuery })
	d.sizes = func() map[string]float64 {
		keys, _ := node.Do("dbsize").Int()
		memory, _ := strconv.ParseFloat(node.Info("Memory", "used_memory"), 64)
		return map[string]float64{"Redis keys": float64(keys), "Redis memory": memory}
	}
	d.storeFault("SIGKILL to Redis", redisTier, func() func() { node.Kill(); return node.Restart })
	d.addRedisFaults(func() *redistest.Node { return node })
	if d.disk != nil {
		d.storeFault(powerCut, redisTier, func() func() {
			node.Kill()
			d.disk.cutPower()
			return func() { d.disk.restorePower(); node.Restart() }
		})
		// Redis exits when it cannot write its log.
		d.storeFault("full disk", redisTier, func() func() {
			release := d.disk.fill()
			return func() { release(); node.Restart() }
		})
	}
}

// shareRedis starts two daemons on the store that url names for a hop.
func (d *deployment) shareRedis(url func(hop string) string) {
	for _, name := range []string{"daemon 0", "daemon 1"} {
		d.addDaemon(name, name, url("daemon to Redis"))
	}
	d.proxyURL = func() string { return url("proxy to Redis") }
}

// addClockFaults adds steps that are never undone. A deck has one each way, so the clock stays near the true time.
func (d *deployment) addClockFaults(node *redistest.Node) {
	if *faketime == "" || d.calm {
		return
	}
	const step = 600 * time.Second
	clock := node.FakeClock(*faketime)
	d.storeFault("step of the store's clock, 600 s back", redisTier, func() func() { clock.Step(-step); return func() {} })
	d.faults = append(d.faults, fault{
		name: "step of the store's clock, 600 s forward", target: storeTarget,
		// Redis forgets its producers at this step, so a retry that spans it may be stored twice.
		opens:  true,
		inject: func() func() { clock.Step(step); return func() {} },
	})
}

func (d *deployment) addRedisFaults(master func() *redistest.Node) {
	d.storeFault("SIGSTOP to Redis", redisTier, func() func() {
		node := master()
		node.Pause()
		return node.Resume
	})
	d.storeFault("full Redis memory", redisTier, func() func() {
		node := master()
		node.Do("config", "set", "maxmemory", 1)
		return func() { node.Do("config", "set", "maxmemory", 0) }
	})
	d.storeFault("FUNCTION FLUSH and SCRIPT FLUSH", redisTier, func() func() {
		node := master()
		node.Do("function", "flush")
		node.Do("script", "flush")
		return func() {}
	})
}

// startSentinel has a master and a replica that keep nothing on disk. Sentinel
// hands out their own addresses, so this hop has no relay.
func (d *deployment) startSentinel() {
	redis := redistest.Sentinel(d.t, 1)
	sentinel, master, replica := redis.Sentinels[0], redis.Nodes[0], redis.Nodes[1]
	// Sentinel acts only when told to, and not because the machine is slow.
	downAfter := func(after time.Duration) {
		sentinel.Do("sentinel", "set", redis.Options().MasterName, "down-after-milliseconds", after.Milliseconds())
	}
	downAfter(time.Hour)
	d.shareRedis(func(string) string { return redis.URL() + d.redisQuery + "&wait-replicas=1" })
	d.addRedisFaults(func() *redistest.Node { return master })
	d.storeFault("SIGKILL to Sentinel", redisTier, func() func() { sentinel.Kill(); return sentinel.Restart })
	d.storeFault("SIGKILL to the replica", redisTier, func() func() {
		replica.Kill()
		return func() { replica.Restart(); follow(replica, master) }
	})

	failover := func(lose, bringBack func()) func() {
		lose()
		downAfter(time.Second)
		return func() {
			testproc.Eventually(d.t, "Sentinel to fail over", func() bool { return redis.Master() == replica })
			downAfter(time.Hour)
			bringBack()
			master, replica = replica, master
			follow(replica, master)
		}
	}
	d.storeFault("failover from a killed master to a replica that lags", redisTier, func() func() {
		return failover(func() { d.killAheadOf(master, replica) }, master.Restart)
	})
	d.storeFault("failover from a paused master that comes back", redisTier, func() func() {
		return failover(master.Pause, func() { master.Resume(); time.Sleep(200 * time.Millisecond) })
	})
}

// killAheadOf kills a master that has taken writes which its replica lacks.
func (d *deployment) killAheadOf(master, replica *redistest.Node) {
	// A wrong password keeps the replica away meanwhile.
	replica.Do("config", "set", "masterauth", "wrong")
	master.Do("client", "kill", "type", "replica")
	time.Sleep(300 * time.Millisecond)
	d.Add("store: bytes of Redis's log that failovers rolled back", offset(master)-offset(replica))
	master.Kill()
	replica.Do("config", "set", "masterauth", "")
}

func offset(node *redistest.Node) int {
	bytes, _ := strconv.Atoi(node.Info("Replication", "master_repl_offset"))
	return bytes
}

// follow does at once what Sentinel would get round to.
func follow(replica, master *redistest.Node) {
	replica.Do("replicaof", "127.0.0.1", master.Addr[len("127.0.0.1:"):])
	replica.Do("client", "kill", "type", "normal")
	master.AwaitReplicas(1)
}

// startCluster has three masters with a replica each, which keep nothing on disk.
// Like Sentinel, it hands out its own addresses and fails over only when told to.
func (d *deployment) startCluster() {
	const masters = 3
	cluster := redistest.Cluster(d.t, 1, "cluster-replica-no-failover yes", "cluster-require-full-coverage no")
	d.shareRedis(func(string) string { return cluster.URL() + d.redisQuery + "&wait-replicas=1" })
	anyMaster := func() *redistest.Node { return cluster.Nodes[d.random.IntN(masters)] }
	d.addRedisFaults(anyMaster)
	d.storeFault("failover from a killed master to a replica that lags", redisTier, func() func() {
		i := d.random.IntN(masters)
		master, replica := cluster.Nodes[i], cluster.Nodes[i+masters]
		d.killAheadOf(master, replica)
		return func() { cluster.FailOver(i); master.Restart(); replica.AwaitReplicas(1) }
	})
	d.storeFault("migration of slots in use", redisTier, func() func() {
		const slotsOfEach = 2
		var busy []int64
		for _, master := range cluster.Nodes[:masters] {
			slots, err := master.Do("eval", busySlots, 0).Int64Slice()
			must(d.t, err)
			busy = append(busy, slots[:min(len(slots), slotsOfEach)]...)
		}
		if len(busy) == 0 {
			d.t.Error("no slot has a session to migrate")
		}
		for _, slot := range busy {
			cluster.Migrate(int(slot), func() { d.Add("store: keys migrated", 1) })
		}
		// Redis does not wait for the new owner's replica.
		for _, master := range cluster.Nodes[:masters] {
			master.AwaitReplicas(1)
		}
		return func() {}
	})
}

// busySlots lists the slots that have sessions, starting with those that were used last.
const busySlots = `local slots, idle = {}, {}
	for _, key in ipairs(redis.call('KEYS', 'streamd:{??}:' .. string.rep('?', 33))) do
		local slot = redis.call('CLUSTER', 'KEYSLOT', key)
		if not idle[slot] then table.insert(slots, slot) end
		idle[slot] = math.min(idle[slot] or math.huge, redis.call('OBJECT', 'IDLETIME', key))
	end
	table.sort(slots, function(a, b) return idle[a] < idle[b] end)
	return slots`
