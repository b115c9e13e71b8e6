//! The waits at each site and over time, as one SVG picture that refers to nothing outside it.

use std::{cmp::Reverse, time::Duration};

use gridmoot_protocol::placement::Strategy;
use gridmoot_replay::{Schedule, Workload};
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::comparison::{Comparison, Replays};
use crate::cli::terminal::inert;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const SIZE: (u32, u32) = (960, 760);
const MARGIN: i32 = 28;
const AXIS_WIDTH: i32 = 48;
/// In the order of `Ways::each`. They differ for colour-blind readers too.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(170, 176, 184), RGBColor(230, 159, 0)];
const INK: RGBColor = RGBColor(40, 44, 52);
const GRID: RGBColor = RGBColor(230, 232, 236);
const SITES_SHOWN: usize = 8;
/// For all the sites' names together.
const NAME_CHARS: usize = 96;
const POINTS_MAX: f64 = 70.0;
const TIME_UNITS: [(&str, f64); 4] =
    [("week", 604_800.0), ("day", 86_400.0), ("hour", 3600.0), ("minute", 60.0)];

pub fn draw(strategy: Strategy, replays: &Replays, comparison: &Comparison) -> anyhow::Result<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        page.fill(&WHITE)?;
        let (head, body) = page.margin(MARGIN, MARGIN / 2, MARGIN, MARGIN).split_vertically(76);
        let (upper, lower) = body.split_vertically(320);
        heading(&head, strategy, comparison)?;
        waits_by_site(&upper, comparison)?;
        waits_over_time(&lower, replays)?;
        page.present()?;
    }
    Ok(svg)
}

fn text(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// Returns the area below the title.
fn titled<'a>(area: &Area<'a>, title: &str) -> anyhow::Result<Area<'a>> {
    area.draw_text(title, &text(19), (0, 8))?;
    Ok(area.margin(40, 0, 0, 0))
}

fn heading(area: &Area, strategy: Strategy, comparison: &Comparison) -> anyhow::Result<()> {
    area.draw_text(&format!("How long {} jobs wait", comparison.all.federated.jobs), &text(28), (0, 0))?;
    let names = [&format!("gridmoot, {strategy}"), "each site alone", "copies at all sites"];
    for (way, figures) in comparison.all.each().into_iter().enumerate() {
        let left = way as i32 * 320;
        area.draw(&Rectangle::new([(left, 42), (left + 14, 56)], COLOURS[way].filled()))?;
        let label = format!("{}: {:.1} min", names[way], figures.mean_wait_seconds / 60.0);
        area.draw_text(&label, &text(17), (left + 22, 43))?;
    }
    Ok(())
}

fn waits_by_site(area: &Area, comparison: &Comparison) -> anyhow::Result<()> {
    let mut sites = Vec::from_iter(&comparison.sites);
    let mut title = "Mean wait of each site's users, in minutes".to_owned();
    if sites.len() > SITES_SHOWN {
        title += &format!(" (the {SITES_SHOWN} of {} sites with the most jobs)", sites.len());
        sites.sort_by_key(|site| Reverse(site.users.alone.jobs));
        sites.truncate(SITES_SHOWN);
    }
    let waits =
        Vec::from_iter(sites.iter().map(|site| site.users.each().map(|it| it.mean_wait_seconds / 60.0)));
    let area = titled(area, &title)?;
    let mut chart = plot(&area, sites.len() as f64, waits.iter().flatten().copied(), None)?;
    let centred = |size, edge| text(size).pos(Pos::new(HPos::Center, edge));
    for (place, (site, waits)) in sites.iter().zip(waits).enumerate() {
        let middle = place as f64 + 0.5;
        for (way, wait) in waits.into_iter().enumerate() {
            let x = middle + (way as f64 - 1.0) * 0.26;
            chart
                .draw_series([Rectangle::new([(x - 0.12, 0.0), (x + 0.12, wait)], COLOURS[way].filled())])?;
            let figure = format!("{wait:.*}", usize::from(wait < 10.0));
            chart.draw_series([
                EmptyElement::at((x, wait)) + Text::new(figure, (0, -3), centred(14, VPos::Bottom))
            ])?;
        }
        let (foot, origin) = (chart.backend_coord(&(middle, 0.0)), area.get_base_pixel());
        area.draw_text(
            &short(&site.name, NAME_CHARS / sites.len()),
            &centred(16, VPos::Top),
            (foot.0 - origin.0, foot.1 - origin.1 + 10),
        )?;
    }
    Ok(())
}

/// Like names tend to differ at one end.
fn short(name: &str, chars_max: usize) -> String {
    let mut chars = Vec::from_iter(inert(name).chars());
    if chars.len() > chars_max {
        chars.splice(chars_max / 2..=chars.len() - chars_max / 2, ['…']);
    }
    String::from_iter(chars)
}

fn waits_over_time(area: &Area, Replays { workload, schedules }: &Replays) -> anyhow::Result<()> {
    let submitted = || workload.jobs.iter().map(|job| job.submit);
    let first = submitted().min().unwrap_or_default();
    let span = (submitted().max().unwrap_or_default() - first).as_secs_f64();
    let (unit, unit_seconds) =
        TIME_UNITS.into_iter().find(|(_, seconds)| span >= 10.0 * seconds).unwrap_or(TIME_UNITS[3]);
    let units_each = (span / unit_seconds / POINTS_MAX).ceil().max(1.0);
    let period = if units_each == 1.0 { unit.to_owned() } else { format!("{units_each} {unit}s") };
    let lines = schedules.each().map(|schedule| {
        let waits = mean_waits(workload, schedule, first, units_each * unit_seconds);
        Vec::from_iter(waits.into_iter().map(|(period, wait)| ((period + 0.5) * units_each, wait)))
    });
    let area = titled(area, &format!("Mean wait of the jobs submitted in each {period}, in minutes"))?;
    let width = ((span / unit_seconds / units_each).floor() + 1.0) * units_each;
    let axis = format!("{unit}s since the first job");
    let mut chart = plot(&area, width, lines.iter().flatten().map(|(_, wait)| *wait), Some(&axis))?;
    // The federation's line lies on top.
    for way in [1, 2, 0] {
        chart.draw_series(
            LineSeries::new(lines[way].clone(), COLOURS[way].stroke_width(2).filled()).point_size(2),
        )?;
    }
    Ok(())
}

/// The number of each period that has jobs, with their mean wait in minutes.
fn mean_waits(
    workload: &Workload,
    schedule: &Schedule,
    first: Duration,
    period_seconds: f64,
) -> Vec<(f64, f64)> {
    let waits = workload.jobs.iter().zip(&schedule.starts).map(|(job, start)| {
        (
            ((job.submit - first).as_secs_f64() / period_seconds).floor(),
            (start.at - job.submit).as_secs_f64() / 60.0,
        )
    });
    let mean =
        |jobs: &[(f64, f64)]| (jobs[0].0, jobs.iter().map(|(_, wait)| wait).sum::<f64>() / jobs.len() as f64);
    Vec::from_iter(waits).chunk_by(|one, next| one.0 == next.0).map(mean).collect()
}

type Axis = plotters::coord::types::RangedCoordf64;

/// Axes with room for these waits. Without a name, the horizontal one has no numbers.
fn plot<'a, 'b>(
    area: &'a Area<'b>,
    width: f64,
    waits: impl Iterator<Item = f64>,
    across: Option<&str>,
) -> anyhow::Result<ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>> {
    let mut chart = ChartBuilder::on(area)
        .y_label_area_size(AXIS_WIDTH)
        .x_label_area_size(46)
        .build_cartesian_2d(0.0..width, 0.0..waits.fold(1.0, f64::max) * 1.1)?;
    let plain = |number: &f64| format!("{}", (number * 100.0).round() / 100.0);
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(COLOURS[1])
        .label_style(text(15))
        .y_labels(6)
        .x_labels(if across.is_some() { 10 } else { 0 })
        .x_desc(across.unwrap_or_default())
        .x_label_formatter(&plain)
        .y_label_formatter(&plain)
        .draw()?;
    Ok(chart)
}
