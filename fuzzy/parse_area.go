package fuzzy

// parseArea parses the arguments of within, box or polygon. The "(" is already consumed.
func (p *parser) parseArea(name string, offset int) syntaxNode {
	c := syntaxNode{offset: offset}
	var a areaParser
	switch name {
	case "within":
		a = areaParser{p, "write it like within(47.45, 8.56, 40km): latitude, longitude, radius"}
		c.kind, c.body = kindCircle, a.parseCircle()
	case "box":
		a = areaParser{p, "write it like box(45.8, 5.9, 47.8, 10.5): south, west, north, east"}
		c.kind, c.body = kindBox, a.parseBox()
	default:
		a = areaParser{p, "write it like polygon(47 8, 48 8, 48 9): each vertex a latitude, a space and a longitude"}
		c.kind, c.body = kindPolygon, a.parsePolygon(offset)
	}
	a.expectSymbol(")")
	return c
}

// areaParser parses the arguments of one area. Its error messages end with remedy.
type areaParser struct {
	*parser
	remedy string
}

func (a areaParser) expectSymbol(symbol string) {
	if !a.acceptSymbol(symbol) {
		a.failExpected(`"`+symbol+`"`, a.remedy)
	}
}

func (a areaParser) parsePoint(separator string) (p LatLon) {
	offset := a.skipSpace()
	p.Lat = a.scanNumber("a latitude", a.remedy).Float()
	if !isLatitude(p.Lat) {
		a.fail(offset, "latitude %g is outside -90 to 90; %s", p.Lat, a.remedy)
	}
	a.expectSymbol(separator)
	offset = a.skipSpace()
	p.Lon = a.scanNumber("a longitude", a.remedy).Float()
	if !isLongitude(p.Lon) {
		a.fail(offset, "longitude %g is outside -180 to 360; %s", p.Lon, a.remedy)
	}
	return p
}

func (a areaParser) parseCircle() []byte {
	center := a.parsePoint(",")
	a.expectSymbol(",")
	offset, text := a.skipSpace(), a.scanQuantity()
	radius, err := ScaleDistance.parseQuantity(text)
	switch {
	case text == "":
		a.failExpected("a radius", a.remedy)
	case err != nil:
		a.fail(offset, "%v", err)
	case radius < 0:
		a.fail(offset, "the radius is %.40s; make it positive", text)
	}
	return appendFloats(make([]byte, 0, 24), center.Lat, wrapLongitude(center.Lon), radius)
}

func (a areaParser) parseBox() []byte {
	offset, southwest := a.skipSpace(), a.parsePoint(",")
	a.expectSymbol(",")
	northeast := a.parsePoint(",")
	if southwest.Lat > northeast.Lat {
		a.fail(offset, "the box's south %g is above its north %g; swap them", southwest.Lat, northeast.Lat)
	}
	r := newRect(southwest.Lat, southwest.Lon, northeast.Lat, northeast.Lon)
	return appendFloats(make([]byte, 0, 32), r.south, r.west, r.north, r.east)
}

func (a areaParser) parsePolygon(offset int) []byte {
	var vertices []LatLon
	for more := true; more; more = a.acceptSymbol(",") {
		a.countValue()
		vertices = append(vertices, a.parsePoint(""))
	}
	if !a.isNextOneOf(")") {
		a.failExpected(`"," or ")"`, a.remedy)
	}
	body, err := appendPolygon(nil, vertices)
	if err != nil {
		a.fail(offset, "%v", err)
	}
	return body
}
