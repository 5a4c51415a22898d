package main

import (
	"fmt"
	"html"
	"math"
	"slices"
)

// A panel is one measure, with a figure for each subject.
type panel struct {
	title   string
	figures []float64
}

// drawChart returns an SVG of panels side by side, with a row of bars for each name. The first
// is what the others are compared with.
func drawChart(names []string, panels []panel) []byte {
	const margin, namesWidth, panelWidth, longestBar, top, rowHeight = 12, 160, 150, 90, 38, 28
	width, height := margin+namesWidth+panelWidth*len(panels), top+rowHeight*len(names)+margin/2
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n"+
		`<rect width="100%%" height="100%%" rx="6" fill="#fff"/>`+"\n", width, height)
	text := func(x float64, y int, weight, words string) {
		svg = fmt.Appendf(svg, `<text x="%.0f" y="%d" font-weight="%s">%s</text>`+"\n", x, y, weight, html.EscapeString(words))
	}
	for row, name := range names {
		text(margin, top+rowHeight*row+14, "normal", name)
	}
	for i, p := range panels {
		left := float64(margin + namesWidth + panelWidth*i)
		text(left, top-14, "bold", p.title)
		for row, figure := range p.figures {
			length, y, colour := longestBar*figure/max(slices.Max(p.figures), 1), top+rowHeight*row, "#0969da"
			if row == 0 {
				colour = "#8c959f"
			}
			svg = fmt.Appendf(svg, `<rect x="%.0f" y="%d" width="%.1f" height="18" fill="%s"/>`+"\n", left, y, length, colour)
			digits := 0
			if figure < 10 && figure != math.Trunc(figure) {
				digits = 1
			}
			text(left+length+5, y+14, "normal", fmt.Sprintf("%.*f", digits, figure))
		}
	}
	return append(svg, "</svg>\n"...)
}
