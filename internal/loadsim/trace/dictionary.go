package trace

import "strings"

// A dictionary numbers distinct texts from zero.
type dictionary struct {
	index map[string]uint32
	texts []string
}

func (d *dictionary) len() int              { return len(d.texts) }
func (d *dictionary) text(id uint32) string { return d.texts[id] }

func (d *dictionary) id(text string) uint32 {
	id, ok := d.index[text]
	if !ok {
		if d.index == nil {
			d.index = map[string]uint32{}
		}
		text = strings.Clone(text) // or it would keep its whole line alive
		id = uint32(len(d.texts))
		d.index[text] = id
		d.texts = append(d.texts, text)
	}
	return id
}
