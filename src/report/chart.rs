//! The geometry of a line chart, in percent of its width and height, so that it fits any space.

use serde::Serialize;

/// About how many steps an axis has.
const STEPS: f64 = 3.0;

#[derive(Debug, Serialize)]
pub(super) struct Line {
    points: Vec<Point>,
    ticks: Vec<Tick>,
}

#[derive(Debug, Serialize)]
struct Point {
    x: f64,
    y: f64,
    value: f64,
    label: String,
}

#[derive(Debug, Serialize)]
struct Tick {
    y: f64,
    value: f64,
}

impl Line {
    /// Through points that each have a place, a value and a label, from left to right. `None` with fewer than two.
    pub(super) fn through(points: Vec<(f64, f64, String)>) -> Option<Self> {
        let [(left, ..), .., (right, ..)] = points[..] else { return None };
        // The axis takes in zero, so that a small change looks small.
        let (least, most) =
            points.iter().fold((0_f64, 0_f64), |(least, most), (_, y, _)| (least.min(*y), most.max(*y)));
        let rough = if most > least { most / STEPS - least / STEPS } else { 1.0 };
        let power = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 2.5, 5.0].into_iter().map(|times| times * power).find(|step| *step >= rough);
        let step = step.unwrap_or(10.0 * power);
        let bottom = (least / step).floor();
        let steps = ((most / step).ceil() - bottom).clamp(1.0, 2.0 * STEPS);
        let percent = |share: f64| (share * 10_000.0).round() / 100.0;
        let y = |value: f64| percent(1.0 - (value / step - bottom) / steps);
        let point = |(x, value, label)| Point { x: percent((x - left) / (right - left)), y: y(value), value, label };
        let ticks = (0..=steps as u8).map(|number| (bottom + f64::from(number)) * step);
        Some(Self {
            points: points.into_iter().map(point).collect(),
            ticks: ticks.map(|value| Tick { y: y(value), value }).collect(),
        })
    }
}
