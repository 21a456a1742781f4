from mmpst.benchmark.g_file_import import measure_import


def test_import_benchmark_reports_all_but_the_warmup():
    results = measure_import((2, 3, 5))
    assert [timing.file_count for timing in results.timings] == [3, 5]
    assert 'CPU per file' in str(results)
