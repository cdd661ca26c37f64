package trace

import (
	"errors"
	"fmt"
)

// checkRecognised refuses what only looks like a table or like JSON Lines, before
// any message asks for one of its columns. timeName is the value of --time.
func (s *source) checkRecognised(timeName string) error {
	if s.isTable() && s.headerLine == 0 && len(s.columns) > 0 && s.possibleTimes() == nil {
		return s.unrecognised()
	}
	if s.format != JSONLines || len(s.sample) != 1 || s.first(timeName) != nil {
		return nil
	}
	hasTime := s.where(func(c column) bool { return namesTime(c.name) }) != nil
	if command := jqCommand([]line{s.firstLine}); command != jqObjects && !hasTime {
		return fmt.Errorf("the file is one JSON object around a list: convert it with %s", command)
	}
	return nil
}

// possibleTimes returns the columns that hold dates, times or numbers.
func (s *source) possibleTimes() selection {
	return s.where(func(c column) bool { return selection{c}.kindIn(s.sample) != other })
}

// withoutClearTime gives only advice that can work. It returns a column that is named
// as a time and holds none, so that its rows will say what is wrong with them.
func (s *source) withoutClearTime() (selection, error) {
	named := s.where(func(c column) bool {
		return plainTimeName.MatchString(words(c.name)) || isTimeVariable(c.name)
	})
	possible := s.possibleTimes()
	switch {
	case len(named) == 1:
		return named, nil
	case s.format == Described:
		return nil, errors.New("no variable of --log-format is clearly the time: call it $time_local, or name it with --time")
	case possible == nil && s.isTable():
		return nil, s.unrecognised()
	case possible == nil:
		return nil, fmt.Errorf("no column of this %s is clearly the time, or holds one such as 2024-03-04 10:00:00; it has %s", s.format, s.listColumns())
	case s.isTable() && s.headerLine == 0:
		return nil, fmt.Errorf("%w; or, if it is a table with its times in one of the columns %s, name that with --time", s.unrecognised(), possible.list())
	}
	return nil, fmt.Errorf("no column of this %s is clearly the time: choose from %s with --time", s.format, possible.list())
}

func (s *source) unrecognised() error {
	return fmt.Errorf("the format of line %d, %s, is not recognised: describe the log's lines in nginx's notation, as in %s",
		s.firstLine.number, quote(s.firstLine.text), logFormatExample)
}
