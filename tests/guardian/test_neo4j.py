import neo4j
import pytest
from test_containment import play

from blackbox.demo import chains
from support import services
from support.processes import free_port

pytestmark = pytest.mark.services
NAME = "x'}) DETACH DELETE n //"


def test_the_graph_loads_twice_as_once_and_cypher_finds_the_path(cli, tmp_path_factory):
    run = play(chains.PAIRS["a key that leaves in base64"][0], NAME)
    cli("graph", run.id, "--neo4j", f"bolt://127.0.0.1:{free_port()}").refused("did not take")
    with services.neo4j(tmp_path_factory.mktemp("neo4j")) as server:
        url = f"bolt://{server.address}"
        graph, _ = (cli("graph", run.id, "--neo4j", url, "--json").json for _ in range(2))
        with neo4j.GraphDatabase.driver(url) as driver:

            def ask(query):
                return [record[0] for record in driver.execute_query(query).records]

            assert ask("MATCH (n) RETURN count(n)") + ask("MATCH ()-[r]->() RETURN count(r)") == [
                len(graph["nodes"]),
                len(graph["edges"]),
            ]
            assert ask("MATCH (a:Agent) RETURN a.label") == [NAME]
            assert ask("MATCH p = (:File)-[* {on_path: true}]->(:Host) RETURN [n IN nodes(p) | n.label]") == [
                ["config/app.yaml", "2 read_file", "3 scripted-demo", "4 http_post", "collect.example"]
            ]
