package usage

// An Ending is how the writing of a response ended.
type Ending uint8

const (
	// Returned means that the handler returned, with its client still there.
	Returned Ending = iota
	// Abandoned means that it returned after its client had gone, so perhaps early.
	Abandoned
	// Cut means that it was stopped, or that it panicked.
	Cut
)

// A stage is how far a stream says that it has come, in the words that the APIs of
// OpenAI, Anthropic and Gemini use.
type stage uint8

const (
	unknown  stage = iota // the body has none of those words
	writing               // the model is producing output
	finished              // it has given a reason to stop, but another candidate may go on
	closed                // the stream's closing event has come
	failed                // an error event has come
)

// A progress tells whether the counts that a body has given are its final ones. Many
// streams give a count early, which covers only the prompt.
type progress struct {
	stage   stage
	objects int // how many have begun, at the top level
	roseAt  int // the latest of them that raised a count
}

func (p *progress) reach(next stage) {
	if p.stage != failed {
		p.stage = next
	}
}

// noteEvent takes an event's name or type.
func (p *progress) noteEvent(name []byte) {
	switch string(name) {
	case "message_start":
		p.reach(writing)
	case "message_stop", "response.completed", "response.incomplete":
		p.reach(closed)
	case "error", "response.failed":
		p.reach(failed)
	}
}

// noteMember takes the name of a top-level object's member.
func (p *progress) noteMember(name []byte) {
	if (string(name) == "choices" || string(name) == "candidates") && p.stage != finished {
		p.reach(writing)
	}
}

// noteValue takes a string or a literal, and where it stands.
func (p *progress) noteValue(at []level, value []byte) {
	if string(value) == "null" || string(value) == "false" || string(value) == "0" {
		return
	}
	switch first, last := at[0].name, at[len(at)-1].name; {
	case string(first) == "error":
		p.reach(failed)
	case string(first) == "type":
		p.noteEvent(value)
	case string(last) == "finish_reason" || string(last) == "finishReason":
		p.reach(finished)
	}
}

// isFinal reports whether the counts so far cover all of the work.
func (p *progress) isFinal(ending Ending, inEvents bool) bool {
	switch stream := inEvents || p.objects > 1; {
	case !stream:
		return ending != Cut
	case p.stage == closed:
		return true
	case p.stage == failed || ending == Cut:
		return false
	case p.stage == finished || ending == Returned && (p.stage == unknown || p.objects == 1):
		return true
	}
	// Nothing says that the stream is whole, so it must end as whole ones do: with a new
	// count after some output, and at most one more event to close it.
	return p.roseAt > 1 && p.objects-p.roseAt <= 1
}
