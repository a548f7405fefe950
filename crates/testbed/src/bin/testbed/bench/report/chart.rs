//! The chart: a bar for each time that has a floor, as a multiple of that floor.

use super::figure::Summary;

const WIDTH: f64 = 900.0;
const LEFT: f64 = 300.0;
const BARS: f64 = 360.0;
const TOP: f64 = 64.0;
const ROW: f64 = 30.0;

pub(super) fn draw(summaries: &[Summary]) -> String {
    let floor = |summary: &Summary| match &summary.figure.reference {
        Some((name, floor)) if name == "floor" => Some(*floor),
        _ => None,
    };
    let rows: Vec<_> = summaries.iter().filter_map(|row| Some((row, floor(row)?))).collect();
    let widest = rows.iter().flat_map(|(row, _)| [row.judged, row.figure.target.unwrap_or(0.0)]);
    let scale = BARS / widest.fold(1.0, f64::max);
    let x = |ratio: f64| format!("{:.1}", LEFT + ratio * scale);
    let bottom = TOP + ROW * rows.len() as f64;
    let mut svg = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="13" fill="#1f2328">"##,
            bottom + 28.0
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.into(),
        r#"<text x="16" y="26" font-size="16" font-weight="bold">confed's time as a multiple of writing straight to the members</text>"#.into(),
        r##"<text x="16" y="46" fill="#59636e">Shorter is better. A black tick is the target; an orange bar misses it.</text>"##.into(),
    ];
    for (index, (row, floor)) in rows.iter().enumerate() {
        let (figure, top) = (&row.figure, TOP + ROW * index as f64);
        let (line, colour) =
            (top + 15.0, if row.met() == Some(false) { "#d9822b" } else { "#3b78c3" });
        let (confed, floor) = (figure.amount(figure.value), figure.amount(*floor));
        svg.extend([
            format!(
                r#"<text x="{}" y="{line}" text-anchor="end">{}</text>"#,
                LEFT - 10.0,
                figure.title
            ),
            format!(
                r#"<rect x="{LEFT}" y="{top}" width="{:.1}" height="20" fill="{colour}"/>"#,
                row.judged * scale
            ),
            format!(
                r#"<text x="{}" y="{line}">{:.2} × ({confed} / {floor})</text>"#,
                LEFT + BARS + 12.0,
                row.judged
            ),
        ]);
        svg.extend(figure.target.map(|target| {
            format!(
                r##"<path d="M{} {}v26" stroke="#000" stroke-width="2"/>"##,
                x(target),
                top - 3.0
            )
        }));
    }
    svg.extend([
        format!(
            r##"<path d="M{} {}V{bottom}" stroke="#59636e" stroke-dasharray="3"/>"##,
            x(1.0),
            TOP - 6.0
        ),
        format!(r#"<text x="{}" y="{}" text-anchor="middle">floor</text>"#, x(1.0), bottom + 16.0),
        "</svg>\n".into(),
    ]);
    svg.join("\n")
}
