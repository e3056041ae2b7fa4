package subindex

// Dim identifies a dimension.
type Dim struct {
	Name string
	// Kind distinguishes dimensions that have the same Name. The caller defines its values.
	Kind uint8
	// Derived means that a point may have this dimension even if Name is not
	// among the names passed to [Index.View].
	Derived bool
}

// Op is the operator of a constraint.
type Op uint8

// The operators. Each is false for a point that lacks the dimension.
const (
	Range     Op = iota // Lo <= Value.Coord <= Hi
	Keys                // Value.Key is in Keys
	Present             // the point has the dimension
	Prefix              // Value.Text starts with Text
	Substring           // Value.Text contains Text
)

// Key represents a value by two hashes of it. Hash selects the candidates, and must be
// uniformly distributed. Keys whose Check is also equal are treated as the same value, so
// Check should come from a randomly seeded hash function. The order of results does not depend on Check.
type Key struct{ Hash, Check uint64 }

// combineWith returns the composite key for k's values followed by next's value.
func (k Key) combineWith(next Key) Key {
	const oddMultiplier = 0x9e3779b97f4a7c13
	return Key{k.Hash*oddMultiplier + next.Hash, k.Check*oddMultiplier + next.Check}
}

// Constraint is a Boolean condition on one dimension. Set only the operands that
// Op uses. Lo and Hi may be infinite, but not NaN.
type Constraint struct {
	Dim    Dim
	Op     Op
	Lo, Hi float64
	Keys   []Key
	Text   string
}

func (c *Constraint) isText() bool { return c.Op == Prefix || c.Op == Substring }

// Box contains the points that satisfy all its constraints. Listing constraints in
// a consistent order lets more boxes share a partition.
type Box []Constraint
