package allocation

// A stream is a journal that is only appended to. Its entries are bodies without an ID or a
// date, and a reader gets all that are new to it joined in one. So a read costs the ledger
// the same however many there are. It is the twin of syncer/lua/stream.lua.
type stream struct {
	head    Cursor // Seq counts the bytes that were ever written
	latest  []byte // the last Capacity of them
	expires Micros
}

func (all *journals) syncStream(s *JournalSync, now Micros) Page {
	name := journalName{s.Name, s.Tag}
	st := all.streams[name]
	if now >= st.expires {
		st = stream{}
	}
	if len(s.Writes) > 0 {
		if all.streams == nil {
			all.streams = make(map[journalName]stream)
		}
		st.write(s, now)
		all.streams[name] = st
	}
	return st.read(s, now)
}

func (st *stream) write(s *JournalSync, now Micros) {
	if st.expires = now + s.Keep; st.head.Epoch == 0 {
		st.head.Epoch = now
	}
	for _, e := range s.Writes {
		st.latest, st.head.Seq = append(st.latest, e.Body...), st.head.Seq+Micros(len(e.Body))
	}
	st.latest = st.latest[max(len(st.latest)-s.Capacity, 0):]
}

func (st *stream) read(s *JournalSync, now Micros) Page {
	unread := st.head.Seq
	if s.After.Epoch == st.head.Epoch && s.After.Seq <= st.head.Seq {
		unread -= s.After.Seq
	}
	page := Page{Next: st.head}
	if n := min(int(unread), len(st.latest)); n > 0 {
		page.Entries = []Entry{{At: now, Body: string(st.latest[len(st.latest)-n:])}}
	}
	return page
}
