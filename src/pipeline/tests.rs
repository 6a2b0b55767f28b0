//! A run against an object store that fails at each of its calls in turn.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::{RunOptions, Status, run};
use crate::engine::{Engine, Resources};
use crate::lake::{Area, FileReader, Lake};
use crate::model::Pipeline;
use crate::storage::Store;
use crate::verify::verify;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The request does not arrive.
    Refused,
    /// It takes effect, and its answer is lost.
    Unanswered,
    /// It takes effect, and nothing is heard again.
    Cut,
}

#[derive(Clone, Debug)]
struct Faulty {
    objects: Arc<InMemory>,
    fault: Fault,
    at: usize,
    calls: Arc<AtomicUsize>,
}

impl Faulty {
    async fn call<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let number = self.calls.fetch_add(1, Ordering::SeqCst);
        if number < self.at || number > self.at && self.fault != Fault::Cut {
            return request.await;
        }
        if number == self.at && self.fault != Fault::Refused {
            let _ = request.await;
        }
        Err(object_store::Error::Generic { store: "faulty", source: "injected".into() })
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faulty")
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, key: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.call(self.objects.put_opts(key, payload, options)).await
    }

    async fn put_multipart_opts(&self, key: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.call(self.objects.put_multipart_opts(key, options)).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.call(self.objects.get_opts(key, options)).await
    }

    fn delete_stream(&self, keys: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let delete = |(store, key): (Self, Result<Path>)| async move {
            let key = key?;
            store.call(store.objects.delete(&key)).await.map(|()| key)
        };
        stream::repeat(self.clone()).zip(keys).then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let failure = futures::FutureExt::now_or_never(self.call(async { Ok(()) })).and_then(Result::err);
        failure.map_or_else(|| self.objects.list(prefix), |error| stream::iter([Err(error)]).boxed())
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.call(self.objects.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.call(self.objects.copy_opts(from, to, options)).await
    }
}

/// The sorted values of `v` in each entity's rows, and how many entries its quarantine has.
fn contents(lake: &Lake) -> [(Vec<i64>, u64); 2] {
    ["events", "states"].map(|entity| {
        let (table, mut values) = (lake.snapshot().table(&Area::Data.table(entity)).unwrap(), Vec::<i64>::new());
        for file in &table.files {
            for rows in FileReader::open(lake.store(), file).unwrap().read(&table.schema).unwrap() {
                values.extend(rows.unwrap()["v"].as_primitive::<Int64Type>().values());
            }
        }
        values.sort_unstable();
        (values, lake.snapshot().files(&Area::Quarantine.table(entity)).iter().map(|file| file.rows).sum())
    })
}

#[test]
fn a_fault_at_any_call_leaves_whole_batches_and_the_next_run_loads_each_once() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let columns = "attributes: [{name: id, type: integer}, {name: v, type: integer}]";
    write("events.yaml", &format!("{{entity: events, {columns}}}"));
    write("states.yaml", &format!("{{entity: states, key: [id], {columns}}}"));
    write("p.yaml", "{pipeline: p, steps: [{load: events.yaml, from: '*.csv'}, {load: states.yaml, from: '*.csv'}]}");
    let pipeline = Pipeline::read(folder.path().join("p.yaml"), &[]).unwrap();
    let engine = Engine::start(Resources { threads: 1, memory: 256 << 20 }).unwrap();
    let open = |objects: Arc<dyn ObjectStore>| Lake::open(Store::over(objects));
    let succeeds = |lake: &mut Lake| {
        let report = engine.pool.install(|| run(lake, &engine, &pipeline, &RunOptions::default()));
        report.is_ok_and(|report| report.status == Status::Succeeded)
    };
    let start = Arc::new(InMemory::new());
    write("1.csv", "id,v\n1,10\n2,20\n");
    assert!(succeeds(&mut open(start.clone()).unwrap()));
    write("2.csv", "id,v\n2,21\n3,30\n4,bad\n");
    let before = [(vec![10, 20], 0), (vec![10, 20], 0)];
    let after = [(vec![10, 20, 21, 30], 1), (vec![10, 21, 30], 1)];

    for fault in [Fault::Refused, Fault::Unanswered, Fault::Cut] {
        for at in 0.. {
            let faulty = Faulty { objects: Arc::new(start.fork()), fault, at, calls: Arc::default() };
            let claims_success = open(Arc::new(faulty.clone())).is_ok_and(|mut lake| succeeds(&mut lake));
            let mut lake = open(faulty.objects.clone()).unwrap();
            for (entity, now) in contents(&lake).into_iter().enumerate() {
                assert!(now == after[entity] || now == before[entity] && !claims_success, "{fault:?} at {at}: {now:?}");
            }
            assert!(succeeds(&mut lake), "{fault:?} at {at}");
            assert_eq!(contents(&lake), after, "{fault:?} at {at}");
            let problems = verify(&mut lake, false).unwrap().problems;
            assert!(problems.is_empty(), "{fault:?} at {at}: {problems:?}");
            if faulty.calls.load(Ordering::SeqCst) <= at {
                assert!(at > 30 && claims_success);
                break;
            }
        }
    }
}
