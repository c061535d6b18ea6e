rule export_run:
    """Write a run's certificate, beside all that is needed to check and use it."""
    input:
        bound=bridge.input("run", "bounds"),
        made=bridge.made_files("run"),
    output:
        report(
            bridge.patterns["run"][0],
            caption="../report/certificate.rst",
            category="Certificates",
            labels={"run": "{name}"},
        ),
    log:
        "results/logs/export_run/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("run"),
    shell:
        "{params.step} --log {log:q}"


rule plot:
    """Draw a figure as PDF and PNG, with its numbers as CSV and its caption."""
    input:
        runs=bridge.input("figure", "runs"),
        attacks=bridge.input("figure", "attacks"),
        bounds=bridge.input("figure", "bounds"),
        made=bridge.made_files("figure"),
    output:
        [
            report(
                pattern,
                caption="../report/figure.rst",
                category="Figures",
                labels={"figure": "{name}", "format": pattern.rpartition(".")[2]},
            )
            for pattern in bridge.patterns["figure"][:3]
        ],
        bridge.patterns["figure"][3:],
    log:
        "results/logs/plot/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        caption=bridge.caption("figure"),
        step=bridge.command("figure"),
    shell:
        "{params.step} --log {log:q}"


rule write_table:
    """Write a table as LaTeX and Markdown, with its numbers as CSV."""
    input:
        runs=bridge.input("table", "runs"),
        attacks=bridge.input("table", "attacks"),
        bounds=bridge.input("table", "bounds"),
        made=bridge.made_files("table"),
    output:
        bridge.patterns["table"],
    log:
        "results/logs/write_table/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("table"),
    shell:
        "{params.step} --log {log:q}"


rule collect_runs:
    """Write the config's runs as one table, with a row for each run at each radius."""
    input:
        runs=bridge.input("results", "runs"),
        made=bridge.made_files("results"),
    output:
        bridge.patterns["results"],
    log:
        "results/logs/collect_runs/{name}.log",
    wildcard_constraints:
        name=bridge.all_runs,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("results"),
    shell:
        "{params.step} --log {log:q}"
