//! What every SVG picture needs: the document around it, and text that stays text.

use std::fmt::Write;

pub const TITLE: &str = r#"font-size="20" font-weight="bold""#;
pub const HEADING: &str = r#"font-size="15" font-weight="bold""#;

/// The whole file for the elements in `body`.
pub fn document([width, height]: [f64; 2], title: &str, body: &str) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">
<title>{}</title>
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#,
        escape(title)
    )
}

/// Adds one line of text, whose attributes are `style`.
pub fn text(svg: &mut String, [x, y]: [f64; 2], style: &str, words: &str) {
    _ = writeln!(svg, r#"<text x="{x:.1}" y="{y:.1}" {style}>{}</text>"#, escape(words));
}

/// XML has no way at all to write most control characters.
fn escape(words: &str) -> String {
    crate::output::printable(words).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
