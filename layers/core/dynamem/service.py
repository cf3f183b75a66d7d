"""The one door to the features: every request is validated and authorised here."""

from dataclasses import dataclass

from dynamem.memories.count import Counter
from dynamem.memories.directory import DirectoryKeeper
from dynamem.memories.erase import Eraser
from dynamem.memories.messages import MessageWriter
from dynamem.memories.namespaces import NamespaceFinder
from dynamem.memories.read import Reader
from dynamem.memories.restore import Restorer
from dynamem.memories.write import Writer
from dynamem.operations.status import StatusReporter
from dynamem.rules import requests
from dynamem.rules.grants import Caller
from dynamem.rules.operations import OPERATIONS
from dynamem.rules.validation import parse
from dynamem.rules.values import Json
from dynamem.search.ranked import Searcher
from dynamem.search.recall import Recaller


@dataclass(frozen=True)
class Service:
    directory: DirectoryKeeper
    writer: Writer
    restorer: Restorer
    messages: MessageWriter
    eraser: Eraser
    reader: Reader
    counter: Counter
    finder: NamespaceFinder
    searcher: Searcher
    recaller: Recaller
    reporter: StatusReporter

    def execute(self, operation: str, fields: object, caller: Caller) -> Json:
        return self.run(parse(OPERATIONS[operation].request, fields), caller)

    def run(self, request: requests.Request, caller: Caller) -> Json:
        access = request.access()
        for level, namespace in access:
            caller.require(level, namespace)
        scope = request.selection.scope if isinstance(request, requests.Selecting) else "exact"
        self.directory.refuse_peer_spelling((namespace for _, namespace in access), scope)
        match request:
            case requests.Put():
                return self.writer.put(request)
            case requests.Update():
                return self.writer.update(request)
            case requests.Delete():
                return self.writer.delete(request)
            case requests.Batch():
                return self.writer.batch(request)
            case requests.Import():
                return self.restorer.restore(request)
            case requests.AddMessages():
                return self.messages.add(request)
            case requests.Erase():
                return self.eraser.erase(request)
            case requests.Get():
                return self.reader.get(request)
            case requests.Search() if request.is_ranked:
                return self.searcher.search(request, caller)
            case requests.Search():
                return self.reader.listing(request)
            case requests.Count():
                return self.counter.count(request)
            case requests.Recall():
                return self.recaller.recall(request, caller)
            case requests.ListNamespaces():
                return self.finder.list_namespaces(request, caller)
            case requests.Status():
                return self.reporter.status()
        raise NotImplementedError(type(request).__name__)
