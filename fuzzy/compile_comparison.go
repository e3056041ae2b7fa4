package fuzzy

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/fieldcast/fieldcast/event"
)

// encodeComparison encodes condition as a set or range node and returns its offset. The caller calls endNode.
func (c *compiler) encodeComparison(condition *syntaxNode, soft *softParams) int {
	isEquality := condition.operator == "==" || condition.operator == "="
	switch {
	case condition.operator == "!=" || condition.operator == "not in":
		return c.encodeSet(condition, flagNegated, soft)
	case condition.operator == "in" || isEquality && (soft == nil || soft.tildeOffset == 0):
		return c.encodeSet(condition, 0, soft)
	}
	lo, flags := c.resolveBound(condition, 0, isEquality)
	hi := lo
	switch condition.operator {
	case "between":
		var hiFlags uint8
		hi, hiFlags = c.resolveBound(condition, 1, false)
		if hiFlags != flags {
			c.fail(condition.valueOffsets[1], "between has a number as one bound and a time as the other; use the same kind for both")
		}
	case "<", "<=":
		lo = number{float: math.Inf(-1)}
	case ">", ">=":
		hi = number{float: math.Inf(1)}
	}
	var angle *Angle
	if flags&flagTime == 0 {
		angle = c.lookupAngle(condition)
	}
	switch condition.operator {
	case "<":
		flags |= flagOpenHi
	case ">":
		flags |= flagOpenLo
	}
	switch {
	case angle != nil:
		flags |= flagAngle
		lo, hi = c.wrapAngleBounds(condition, lo, hi)
	case lo.compare(hi) > 0 && (!c.assumeCatalog || flags&flagTime != 0):
		c.fail(condition.valueOffsets[0], "between is reversed, so it matches nothing: %s is above %s; swap them, or if this is an angle, declare it as one in the catalog",
			formatValue(condition.values[0]), formatValue(condition.values[1]))
	case lo.remainder != 0 || hi.remainder != 0:
		flags |= flagRemainders
	}
	start := c.beginCondition(condition, kindRange, flags, soft)
	if angle != nil {
		c.encoded = appendFloats(c.encoded, angle.Unknown)
	}
	c.encoded = appendFloats(c.encoded, lo.float, hi.float)
	if flags&flagRemainders != 0 {
		c.encoded = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(c.encoded, uint64(lo.remainder)), uint64(hi.remainder))
	}
	return start
}

// resolveBound converts condition.values[i], which must be a number or a time, to a range bound.
// It returns flagTime for a time. isEquality selects the error message.
func (c *compiler) resolveBound(condition *syntaxNode, i int, isEquality bool) (number, uint8) {
	v, offset := condition.values[i], condition.valueOffsets[i]
	n, isNumeric := convertToNumber(v)
	timestamp, isTime := event.ParseTime(v.Text())
	switch {
	case isNumeric && v.Kind() != event.KindText:
		return n, 0
	case isTime:
		return convertTime(timestamp), flagTime
	case isEquality:
		c.fail(condition.soft.tildeOffset, "~ needs a number or a time, and %s is neither; remove it, or use a weight to make the term soft", formatValue(v))
	default:
		c.fail(offset, `%s has no order; compare with a number without quotes, or an RFC 3339 time such as "2026-05-01T12:00:00Z"`, formatValue(v))
	}
	return number{}, 0
}

// lookupAngle returns nil unless the catalog declares condition's attribute as an angle.
func (c *compiler) lookupAngle(condition *syntaxNode) *Angle {
	if c.defaults == nil {
		return nil
	}
	angle, err := c.defaults.Angle(condition.name)
	c.failOnError(condition.offset, err)
	return angle
}

// wrapAngleBounds wraps lo and hi into [0, 360]. An infinite bound is kept, and represents 0 or 360.
func (c *compiler) wrapAngleBounds(condition *syntaxNode, lo, hi number) (from, to number) {
	switch {
	case math.IsInf(lo.float, 0) || math.IsInf(hi.float, 0):
		if x := condition.values[0].Float(); x < 0 || x > 360 || lo.float == 360 || x == 0 && condition.operator == "<" {
			c.fail(condition.valueOffsets[0], "%s is an angle, from 0 up to 360, so %s %g is invalid; use between, which may cross 0, as in between 350 and 10",
				describeAttribute(condition.name), condition.operator, x)
		}
		return lo, hi
	case hi.subtract(lo) >= 360:
		return number{}, number{float: 360}
	default:
		return number{float: lo.toAngle()}, number{float: hi.toAngle()}
	}
}

// encodeSet encodes condition's values as a set node and returns its offset. The caller calls endNode.
func (c *compiler) encodeSet(condition *syntaxNode, flags uint8, soft *softParams) int {
	var angle *Angle
	if slices.ContainsFunc(condition.values, func(v event.Value) bool { _, ok := convertToNumber(v); return ok }) {
		angle = c.lookupAngle(condition)
	}
	// A list that contains Angle.Unknown tests the value as published, without wrapping it at 360.
	if angle != nil && angle.Unknown != 0 && slices.ContainsFunc(condition.values, func(v event.Value) bool {
		n, _ := convertToNumber(v)
		return n.float == angle.Unknown
	}) {
		angle = nil
	}
	if angle != nil {
		flags |= flagAngle
	}
	start := c.beginCondition(condition, kindSet, flags, soft)
	if angle != nil {
		c.encoded = appendFloats(c.encoded, angle.Unknown)
	}
	c.encoded = appendSet(c.encoded, appendCanonicalDistantTimes(condition.values), angle != nil)
	return start
}
