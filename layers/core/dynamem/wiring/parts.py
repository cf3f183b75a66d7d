"""What a stack and the in-process store are both made of. Each part is built when first used."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from dynamem import aws
from dynamem.clock import Clock
from dynamem.indexing.apply import VectorWriter
from dynamem.indexing.backfill import Backfill
from dynamem.indexing.bookkeeper import Bookkeeper
from dynamem.indexing.model_guard import ModelGuard
from dynamem.memories.count import Counter
from dynamem.memories.directory import DirectoryKeeper
from dynamem.memories.erase import Eraser
from dynamem.memories.indexer import Indexer
from dynamem.memories.messages import MessageWriter
from dynamem.memories.namespaces import NamespaceFinder
from dynamem.memories.presenting import Presenter
from dynamem.memories.read import Reader
from dynamem.memories.refresh import DirectRefreshes, Refresher, Refreshes
from dynamem.memories.restore import Restorer
from dynamem.memories.saving import Saver
from dynamem.memories.timeline import Timeline
from dynamem.memories.walks import Walks
from dynamem.memories.write import Writer
from dynamem.models.embedder import Embedder
from dynamem.models.rate_limit import RateLimit
from dynamem.operations.setup import Setup, VectorShape
from dynamem.operations.status import Probes, StatusReporter
from dynamem.rules.embedding import EmbeddingSpec
from dynamem.rules.expiry import DEFAULT_SLACK_PERCENT
from dynamem.rules.namespaces import Address, Namespace
from dynamem.rules.responses import FactsStatus
from dynamem.search.catch_up import CatchUp, PipelineTerms
from dynamem.search.confirm import Confirmer
from dynamem.search.embeddings import Embeddings
from dynamem.search.ranked import Searcher
from dynamem.search.recall import Recaller
from dynamem.search.retrieve import Retriever
from dynamem.search.stages import Stages
from dynamem.service import Service
from dynamem.storage.allowance import Allowance
from dynamem.storage.directory import Directory
from dynamem.storage.failures import Failures
from dynamem.storage.journal import Journal, RecentWrites
from dynamem.storage.memories import Memories
from dynamem.storage.model_record import ModelRecord
from dynamem.storage.schema import Schema
from dynamem.storage.table import Table, meta_table_name
from dynamem.storage.timeline import TimelineIndex
from dynamem.storage.vector_index import VectorIndex


@dataclass(frozen=True)
class Settings:
    table_name: str
    spec: EmbeddingSpec
    shape: VectorShape | None  # None for a store that does not embed.
    default_ttl: float | None = None
    refresh_on_read: bool = True
    ttl_slack_percent: float = DEFAULT_SLACK_PERCENT
    calls_per_minute: int = 5000
    max_response_bytes: int | None = None


@dataclass(frozen=True)
class Mode:
    """Everything in which a stack differs from the in-process store."""

    indexer: Indexer
    recent_writes: RecentWrites
    refreshes: Refreshes
    guard: ModelGuard
    pipeline: PipelineTerms
    filter_on_timeline: bool


class Parts(ABC):
    def __init__(self, settings: Settings, dynamodb: aws.Client, clock: Clock) -> None:
        self.settings, self.spec, self.clock = settings, settings.spec, clock
        self.dimensions, self.distance = settings.shape or VectorShape(0, "COSINE")
        self.table = Table(dynamodb, settings.table_name, clock)
        self.meta_table = Table(dynamodb, meta_table_name(settings.table_name), clock)
        self.memories = Memories(self.table, self.distance)
        self.vector_index = VectorIndex(self.table, self.distance)
        self.timeline_index = TimelineIndex(self.table)
        self.directory = Directory(self.meta_table)
        self.journal = Journal(self.meta_table)
        self.failures = Failures(self.meta_table)
        self.model_record = ModelRecord(self.meta_table)
        self.keeper = DirectoryKeeper(self.directory, self.memories, self.journal)
        self.direct_refreshes = DirectRefreshes(self.memories, clock)
        self.limit = RateLimit(settings.calls_per_minute, Allowance(self.meta_table).add, clock)

    @property
    @abstractmethod
    def mode(self) -> Mode: ...

    @abstractmethod
    def embedder(self) -> Embedder: ...

    def tell_pipeline(self, changed_at: dict[Address, float]) -> None:  # noqa: B027
        """Ask for another look at these memories, if there is anyone to ask."""

    def queue_depths(self) -> tuple[int, int]:
        return 0, 0

    def stop_extraction(self, namespace: Namespace) -> None:  # noqa: B027
        """Keep facts from landing in a namespace, if any are being extracted."""

    def facts_health(self) -> tuple[FactsStatus, list[str]] | None:
        return None

    @cached_property
    def service(self) -> Service:
        settings, spec, clock, memories = self.settings, self.spec, self.clock, self.memories
        mode = self.mode
        saver = Saver(memories, mode.indexer, self.keeper, clock, settings.default_ttl)
        finder = NamespaceFinder(self.directory, memories, clock)
        timeline = Timeline(self.timeline_index, mode.recent_writes, memories, clock)
        walks = Walks(memories, timeline, finder, clock, mode.filter_on_timeline)
        refresher = Refresher(
            mode.refreshes,
            clock,
            settings.refresh_on_read,
            settings.default_ttl,
            settings.ttl_slack_percent,
        )
        presenter = Presenter(spec, refresher, settings.max_response_bytes)
        embeddings = Embeddings(self.embedder, self.limit)
        stages = self._stages(embeddings)
        eraser = Eraser(
            memories, self.journal, self.failures, finder, self.keeper, mode.indexer, saver,
            self.stop_extraction, clock,
        )  # fmt: skip
        return Service(
            directory=self.keeper,
            writer=Writer(memories, saver, spec, clock),
            restorer=Restorer(memories, saver, clock),
            messages=MessageWriter(memories, saver, spec, clock),
            eraser=eraser,
            reader=Reader(memories, walks, presenter, clock),
            counter=Counter(memories, timeline, finder, clock),
            finder=finder,
            searcher=Searcher(stages, embeddings, finder, presenter, clock),
            recaller=Recaller(stages, embeddings, finder, refresher, clock),
            reporter=self._reporter(),
        )

    @cached_property
    def vector_writer(self) -> VectorWriter:
        return VectorWriter(self.memories, self.spec, self.embedder, self.limit, self.clock)

    @cached_property
    def bookkeeper(self) -> Bookkeeper:
        return Bookkeeper(
            self.meta_table, self.memories, self.journal, self.failures, self.keeper, self.spec,
            self.clock,
        )  # fmt: skip

    @cached_property
    def backfill(self) -> Backfill:
        return Backfill(
            self.memories, self.journal, self.failures, self.vector_writer, self.bookkeeper,
            self.keeper, self.mode.guard, self.clock,
        )  # fmt: skip

    @cached_property
    def setup(self) -> Setup:
        return Setup(
            Schema(self.table, self.clock), Schema(self.meta_table, self.clock), self.memories,
            self.directory, self.vector_index, self.model_record, self.spec, self.settings.shape,
            self.clock,
        )  # fmt: skip

    def _stages(self, embeddings: Embeddings) -> Stages:
        memories, spec, clock, mode = self.memories, self.spec, self.clock, self.mode
        retriever = Retriever(
            memories, self.vector_index, self.timeline_index, mode.recent_writes,
            self.tell_pipeline, spec, self.dimensions, clock,
        )  # fmt: skip
        catch_up = CatchUp(memories, embeddings, spec, mode.pipeline, clock)
        confirmer = Confirmer(memories, spec, self.distance, clock)
        return Stages(retriever, catch_up, confirmer, mode.guard, self.distance, clock)

    def _reporter(self) -> StatusReporter:
        probes = Probes(
            vector_index=lambda: self.vector_index.probe(self.embedder().dimensions),
            timeline=self.timeline_index.probe,
            model=lambda: self.embedder().query("status"),
            same_model=self.mode.guard.require_same_model,
        )
        return StatusReporter(
            probes, self.queue_depths, self.facts_health, self.memories, self.journal,
            self.failures, self.spec, self.clock,
        )  # fmt: skip
