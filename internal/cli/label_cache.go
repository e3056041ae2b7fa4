package cli

import "github.com/fieldcast/fieldcast/event"

const maxCachedShapes = 1024

// labelCache caches the labels of each shape. A label is an attribute name as one format writes it
// before the value, such as `"lat":` or ` lat=`. The zero value is an empty cache.
type labelCache struct {
	lastShape     *event.Shape
	lastLabels    []string
	labelsByShape map[*event.Shape][]string
}

// getLabels returns the label of each attribute of shape. formatLabel must be the same in every call.
func (c *labelCache) getLabels(shape *event.Shape, formatLabel func(name string) string) []string {
	if shape == c.lastShape {
		return c.lastLabels
	}
	labels := c.labelsByShape[shape]
	if labels == nil {
		if c.labelsByShape == nil || len(c.labelsByShape) >= maxCachedShapes {
			c.labelsByShape = map[*event.Shape][]string{}
		}
		for _, name := range shape.Names() {
			labels = append(labels, formatLabel(name))
		}
		c.labelsByShape[shape] = labels
	}
	c.lastShape, c.lastLabels = shape, labels
	return labels
}
