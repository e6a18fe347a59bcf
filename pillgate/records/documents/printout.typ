// Lays out printout.json. Its strings are only ever shown, never evaluated.
#let printout = json("printout.json")
#let tones = (good: rgb("#14662b"), warning: rgb("#8a5200"), bad: rgb("#b00020"))
#let grey = rgb("#444444")
#let rule = 0.5pt + rgb("#dddddd")

// A path or a hash has no space at which a line could end.
#let wrapping(words, longest) = {
  show regex("[!-~\\p{Latin}\\p{Greek}\\p{Cyrillic}]{" + str(longest) + ",}"): run => run.text.clusters().map(text).join(box())
  words
}
#let cell(one, longest) = if type(one) == dictionary {
  text(fill: tones.at(one.tone), weight: "bold", wrapping(one.text, longest))
} else {
  wrapping(one, longest)
}

#set document(title: printout.title)
#set text(font: "FiraGO", size: 9pt, lang: "en", ligatures: false)
#set page(paper: "a4", margin: (x: 18mm, top: 18mm, bottom: 24mm), footer: context {
  set text(size: 7.5pt, fill: grey)
  grid(
    columns: (1fr, auto), gutter: 8mm,
    wrapping(printout.footer, 90), [Page #counter(page).display("1 of 1", both: true)],
  )
})
#set table(stroke: (x, y) => (bottom: rule), inset: (left: 0pt, right: 10pt, y: 3.5pt))
#set table.cell(breakable: false)
#show heading: it => block(
  width: 100%, above: 16pt, below: 7pt, inset: (bottom: 4pt), stroke: (bottom: 1.2pt), sticky: true,
  text(size: 11pt, it.body),
)

#let facts(part) = table(
  columns: (32mm, 1fr),
  ..part.rows.map(((label, value)) => (strong(label), cell(value, 70))).flatten(),
)

#let rows(part) = {
  let kinds = part.align.clusters()
  let last = part.rows.len()
  show table.cell: it => if it.y == 0 or (part.total and it.y == last) { strong(it) } else { it }
  show table.cell: it => if kinds.at(it.x) == "r" { text(number-width: "tabular", it) } else { it }
  // Columns of text share what the short ones leave, by how much they hold.
  let share(x) = calc.sqrt(calc.max(8, ..part.rows.map(row => calc.min(200, repr(row.at(x)).len())))) * 1fr
  block(breakable: last > 12, table(
    columns: kinds.enumerate().map(((x, kind)) => if kind == "w" { share(x) } else if "w" in kinds { auto } else { 1fr }),
    align: kinds.map(kind => if kind == "r" { right } else { left }),
    stroke: (x, y) => (bottom: if y == 0 { 0.6pt } else { rule }),
    table.header(..part.headings),
    ..part.rows.flatten().map(one => table.cell(breakable: repr(one).len() > 400, cell(one, 20))),
  ))
}

#let gallery(part) = block(breakable: part.figures.len() > part.columns, {
  let (width, height) = (177mm / part.columns - 3mm, 144mm / part.columns)
  if part.title != "" { block(sticky: true, below: 5pt, strong(part.title)) }
  grid(columns: (1fr,) * part.columns, gutter: 3mm, ..part.figures.map(one => block(breakable: false, {
    let picture = image.with(one.jpeg, format: "jpg", alt: one.caption)
    context if measure(picture(width: width)).height > height { picture(height: height) } else { picture(width: width) }
    block(above: 4pt, text(size: 7.5pt, fill: grey, wrapping(one.caption, 24)))
  })))
})

#let layouts = (
  Heading: part => heading(part.text),
  Paragraph: part => block(wrapping(part.text, 70)),
  Notice: part => block(
    width: 100%, inset: 6pt, spacing: 6pt, stroke: 1.2pt + tones.at(part.tone), breakable: part.text.len() > 600,
    cell(part, 70),
  ),
  Facts: facts,
  Grid: rows,
  Chart: part => image(part.svg, format: "svg", alt: part.title, width: 100%),
  Gallery: gallery,
  SignatureLines: part => block(above: 18mm, breakable: false, grid(
    columns: (1fr,) * part.labels.len(), column-gutter: 12mm, inset: (top: 4pt), stroke: (top: 0.6pt), ..part.labels,
  )),
)

#block(below: 9pt, text(size: 18pt, weight: "bold", wrapping(printout.title, 36)))
#block(below: 12pt, text(size: 11pt, fill: grey, wrapping(printout.subtitle, 60)))
#for part in printout.blocks { layouts.at(part.type)(part) }
