//! The source of a hub's load that names none: the one that its XML batches state.

use std::borrow::Cow;

use super::prepare::read_model;
use crate::error::{Problem, Result};
use crate::input::{Wanted, find};
use crate::lake::Snapshot;
use crate::model::Pipeline;

/// A pipeline of one such load, with its source. Any other is left as it is.
pub(super) fn with_stated_source<'a>(pipeline: &'a Pipeline, snapshot: &Snapshot) -> Result<Cow<'a, Pipeline>> {
    let Some(source) = stated_source(pipeline, snapshot)? else { return Ok(Cow::Borrowed(pipeline)) };
    let mut pipeline = pipeline.clone();
    pipeline.steps[0].source = Some(source);
    Ok(Cow::Owned(pipeline))
}

fn stated_source(pipeline: &Pipeline, snapshot: &Snapshot) -> Result<Option<String>> {
    let [step] = &pipeline.steps[..] else { return Ok(None) };
    if step.load.is_empty() || step.source.is_some() {
        return Ok(None);
    }
    // Planning says what is wrong with a model.
    let Ok(Ok(model)) = read_model(&step.load, &pipeline.folder, snapshot) else { return Ok(None) };
    let Some(hub) = &model.hub else { return Ok(None) };
    let (wanted, mut first) = (Wanted::new(&model), None::<(String, String)>);
    for pattern in step.from.iter() {
        for file in find(&pipeline.folder, pattern)? {
            let Some(stated) = file.survey(&wanted)?.stated_source() else { return Ok(None) };
            let (source, name) = first.get_or_insert((stated.clone(), file.name.clone()));
            if !source.eq_ignore_ascii_case(&stated) {
                let problem = Problem::new(format!("{name} is from `{source}`, and {} from `{stated}`", file.name));
                return Err(problem.hint("load each source's batches on their own").invalid());
            }
        }
    }
    let known = |stated: &str| hub.sources.keys().find(|name| name.eq_ignore_ascii_case(stated)).cloned();
    Ok(first.map(|(stated, _)| known(&stated).filter(|_| !hub.sources.contains_key(&stated)).unwrap_or(stated)))
}
