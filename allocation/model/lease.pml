/*
 * The lease protocol for one key, and the bound that it must keep: an exact limiter
 * would admit every request that the fleet admits. README.md says what is left out.
 *
 * Each instant is stored as its distance from now, so a run may last any time. A value
 * that nothing will read again is set to 0, which spares the search many states.
 */

/* A check defines these:
 *   NODES          the number of nodes
 *   SYNCS          the most syncs that the first node sends
 *   PEER_SYNCS     the most that each of the others sends; no more than SYNCS
 *   LIMIT          the bucket's size; it refills by one token a tick
 *   WINDOW         if not 0, the limit is a fixed window of so many ticks instead
 *   FLAW           if not 0, one of the mistakes below
 */
#define LIFE  2 /* of a lease, in ticks */
#define GRACE 1 /* how long after a lease's end the ledger waits for its report */

/* Mistakes to make on purpose. Each must break the bound. */
#define TIME_LEASE_FROM_ANSWER   1
#define APPLY_REPEATED_SYNC      2
#define APPLY_OVERTAKEN_SYNC     3
#define REFUND_EXPIRED_LEASE     4
#define SPEND_RETURNED_TOKENS    5
#define RELEASE_KEPT_TOKENS      6
#define COUNT_LEASE_FROM_ANSWER  7
#define TAKE_ABANDONED_ANSWER    8
#define RESTART_UNDER_OLD_ID     9
#define IGNORE_OTHER_LEASES     10
#define SPEND_PAST_WINDOW       11

#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define MAX(a, b) ((a) > (b) -> (a) : (b))

/* The exact limiter. It shares only the clock with the ledger. */

byte exact_used;
byte elapsed; /* ticks of the current window */

inline admit() {
	exact_used++;
	assert(exact_used <= LIMIT)
}

/*
 * The network. A sync that was sent stays in it for good. The ledger may receive it
 * at any time and any number of times, so it can be lost, late, overtaken or repeated.
 */

typedef Sync {
	byte spent; /* the running total of all that the node has spent from leases */
	byte keep   /* what it may still spend before it hears the answer */
}

typedef Link {
	byte sent;        /* the number of the latest sync */
	Sync sync[SYNCS]; /* sync number n is at n-1 */
	bool waiting;     /* the node has not taken an answer to it */
	byte lease, life  /* that answer, on its way; there is none if life is 0 */
}

Link link[NODES];

inline drop_answer(n) {
	link[n].lease = 0;
	link[n].life = 0
}

/* The ledger: the key's record in Redis. Each change to it is one atomic script call. */

typedef Holder {
	byte seq;   /* of the node's last sync that was applied */
	byte spent; /* the total in that sync */
	byte held;  /* tokens set aside for the node */
	short end   /* of its lease; negative during the grace */
}

Holder holder[NODES];
byte used;

/* A lease from an earlier window is worth nothing in this one, and costs it nothing. */
#define COUNTS(n) (WINDOW == 0 || holder[n].end + elapsed > 0)

/* Scratch values, which mean nothing between steps. */
hidden short i, room, amount;

/* find_room sets room to what is neither used nor held by a node other than n. */
inline find_room(n) {
	room = LIMIT - used;
	for (i : 0 .. NODES - 1) {
		room = room - (i != n && COUNTS(i) -> holder[i].held : 0)
	}
}

/* charge_report moves what a node has spent from held to used, and frees what it returns. */
inline charge_report(n, report) {
	amount = MIN(MAX(report.spent - holder[n].spent, 0), holder[n].held);
	used = used + (COUNTS(n) -> amount : 0);
	holder[n].spent = report.spent;
	holder[n].held = MIN(holder[n].held - amount, report.keep)
}

/* renew holds the larger of the old lease and the new, since the node may spend either. */
inline renew(n, number, size) {
	amount = (WINDOW == 0 -> LIFE : MIN(LIFE, WINDOW - elapsed));
	holder[n].held = (FLAW == RELEASE_KEPT_TOKENS -> size : MAX(holder[n].held, size));
	holder[n].end = (holder[n].held > 0 -> amount : 0);
	if
	:: link[n].waiting && (number == link[n].sent || FLAW == TAKE_ABANDONED_ANSWER) ->
		link[n].lease = size;
		link[n].life = (FLAW == SPEND_PAST_WINDOW -> LIFE : amount)
	:: else /* the node would ignore the answer */
	fi
}

inline expire(n) {
	used = used + (COUNTS(n) && FLAW != REFUND_EXPIRED_LEASE -> holder[n].held : 0);
	holder[n].held = 0;
	holder[n].end = 0
}

#define IS_NEW(n, number) (number > holder[n].seq || \
	FLAW == APPLY_REPEATED_SYNC && number == holder[n].seq || \
	FLAW == APPLY_OVERTAKEN_SYNC && number < holder[n].seq)

/* The ledger's side of the exchange with one node. */
proctype ledger(byte n) {
	byte number, size;
	do
	:: atomic { /* Receive any sync, and grant any lease for which there is room. */
		link[n].sent > 0 ->
		select (number : 1 .. link[n].sent);
		if
		:: IS_NEW(n, number) ->
			holder[n].seq = number;
			charge_report(n, link[n].sync[number - 1]);
			d_step { find_room(n); size = MAX((FLAW == IGNORE_OTHER_LEASES -> LIMIT - used : room), 0) };
			do
			:: size > 0 -> size--
			:: break
			od;
			renew(n, number, size)
		:: else
		fi;
		number = 0;
		size = 0
	}
	:: d_step { /* Forget a node that holds nothing. Its old syncs then look new. */
		holder[n].seq > 0 && holder[n].held == 0 ->
		holder[n].seq = 0;
		holder[n].spent = 0
	}
	od
}

/* Requests that the ledger decides itself, for any node. They take what nobody holds. */
proctype asks() {
	do
	:: d_step {
		find_room(NODES);
		if
		:: room > 0 -> used++; admit()
		:: else
		fi
	}
	od
}

/*
 * The nodes. Nothing forces one to take a step, so it may pause anywhere for any time.
 * A crash is a pause that never ends. A process that restarts has a new ID, so it is
 * one of the other nodes, starting late.
 */

typedef Node {
	byte spent;    /* the running total */
	byte left;     /* of its lease */
	byte life;     /* until its lease ends */
	byte waited    /* for the answer to its latest sync, counted up to LIFE */
}

Node nodes[NODES];

#define me       nodes[n]
#define MAY_SEND (link[n].sent < (n == 0 -> SYNCS : PEER_SYNCS))
#define latest   link[n].sync[link[n].sent - 1]

inline spend() {
	me.left--;
	me.spent = (MAY_SEND || link[n].waiting -> me.spent + 1 : 0);
	me.life = (me.left > 0 -> me.life : 0);
	admit()
}

/* send gives up on any earlier sync. The node stops spending what it does not keep. */
inline send(kept) {
	link[n].sent++;
	latest.spent = me.spent;
	latest.keep = kept;
	me.left = (FLAW == SPEND_RETURNED_TOKENS -> me.left : kept);
	me.life = (me.left > 0 -> me.life : 0);
	link[n].waiting = true;
	me.waited = 0;
	drop_answer(n)
}

/* take_lease counts both the lease's life and its tokens from when the sync was sent. */
inline take_lease() {
	amount = (FLAW == COUNT_LEASE_FROM_ANSWER -> 0 : me.spent - latest.spent);
	me.left = MAX(link[n].lease - amount, 0);
	amount = (FLAW == TIME_LEASE_FROM_ANSWER -> 0 : me.waited);
	me.life = (me.left > 0 -> MAX(link[n].life - amount, 0) : 0);
	me.left = (me.life > 0 -> me.left : 0);
	me.spent = (MAY_SEND -> me.spent : 0);
	link[n].waiting = false;
	me.waited = 0;
	drop_answer(n)
}

proctype node(byte n) {
	do
	:: d_step { me.left > 0 -> spend() }
	:: d_step { MAY_SEND -> send(me.left) }
	:: d_step { MAY_SEND && me.left > 0 -> send(0) }
	:: d_step { link[n].life > 0 -> take_lease() }
#if FLAW == RESTART_UNDER_OLD_ID
	:: d_step { !link[n].waiting -> me.spent = 0; me.left = 0; me.life = 0 }
#endif
	od
}

/* Time. It passes for everyone alike, and any number of steps fit into one tick. */

#define REFILLED(tokens) (WINDOW == 0 -> MAX(tokens - 1, 0) : (elapsed == 0 -> 0 : tokens))

inline age(n) {
	me.life = MAX(me.life - 1, 0);
	me.left = (me.life > 0 -> me.left : 0);
	me.waited = (link[n].waiting -> MIN(me.waited + 1, LIFE) : 0);
	holder[n].end = (holder[n].held > 0 -> holder[n].end - 1 : 0);
	if
	:: holder[n].held > 0 && holder[n].end + GRACE <= 0 -> expire(n)
	:: else
	fi
}

proctype clock() {
	do
	:: d_step {
		elapsed = (elapsed + 1 < WINDOW -> elapsed + 1 : 0);
		exact_used = REFILLED(exact_used);
		used = REFILLED(used);
		for (i : 0 .. NODES - 1) { age(i) };
		skip
	}
	od
}

init {
	byte n;
	atomic {
		for (n : 0 .. NODES - 1) { run node(n); run ledger(n) };
		run asks();
		run clock()
	}
}
