#pragma once

#include <string_view>

namespace ratoon {

inline constexpr std::string_view kReportStyle = R"css(
:root { color-scheme: light dark; --page: #f6f7f5; --card: #fff; --ink: #1c2320; --soft: #5d6762; --rule: #e0e4e0;
  --accent: #1a7250; --warm: #b0480f; }
@media (prefers-color-scheme: dark) {
  :root { --page: #121614; --card: #1b211e; --ink: #e4e9e5; --soft: #9aa69f; --rule: #303934;
    --accent: #62c99c; --warm: #f2a267; }
}
* { box-sizing: border-box; }
body { max-width: 1200px; margin: 0 auto; padding: 32px 16px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif; font-variant-numeric: tabular-nums; }
h1 { margin: 0 0 12px; font-size: 28px; }
h2 { margin: 0; font-size: 20px; }
h3, summary { margin: 20px 0 6px; font-size: 15px; font-weight: 600; }
summary { cursor: pointer; }
p { margin: 6px 0; }
a { color: var(--accent); text-decoration: none; }
a:hover { text-decoration: underline; }
bdi { white-space: pre-wrap; overflow-wrap: anywhere; }
section { margin: 20px 0; padding: 20px 24px; background: var(--card); border: 1px solid var(--rule);
  border-radius: 10px; }
dt, small, .soft, thead th { color: var(--soft); font-weight: 400; }
dd { margin: 0; }
.up { float: right; margin-left: 16px; font-size: 13px; }
.warning { color: var(--warm); }
.terms { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: 4px 20px; margin: 8px 0; }
.tiles { display: grid; grid-template-columns: repeat(auto-fill, minmax(140px, 1fr)); gap: 12px 16px; margin: 16px 0; }
.tiles dt { font-size: 13px; }
.tiles dd { font-size: 17px; font-weight: 600; }
small { font-size: 13px; }
.scroll { overflow-x: auto; }
table { width: 100%; margin: 6px 0 12px; border-collapse: collapse; font-size: 14px; }
th, td { padding: 5px 8px; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top; }
thead th { font-size: 13px; vertical-align: bottom; }
tbody th { font-weight: 400; }
tbody tr:hover { background: var(--page); }
tr > :has(bdi) { min-width: 9em; }
.mean > * { border-top: 2px solid var(--soft); border-bottom: 0; font-weight: 600; }
.number { text-align: right; }
td.number { white-space: nowrap; }
.confusions { width: auto; min-width: 50%; }
.mistakes td:nth-child(2) { width: 50%; min-width: 16em; }
.plots { display: flex; flex-wrap: wrap; gap: 8px 24px; }
figure { flex: 1 1 290px; max-width: 440px; margin: 0; }
figcaption { margin: 8px 0 4px; font-weight: 600; }
svg { display: block; width: 100%; overflow: visible; }
text { fill: var(--soft); font-size: 10.5px; }
svg .middle { text-anchor: middle; }
svg .end { text-anchor: end; }
svg .count { fill: var(--ink); font-size: 9.5px; }
text.best { fill: var(--ink); }
svg .grid { stroke: var(--rule); }
svg .ideal { stroke: var(--soft); stroke-dasharray: 4 4; }
svg .gap { stroke: var(--warm); opacity: .55; }
svg .bin { fill: var(--accent); }
svg .curve { fill: none; stroke: var(--accent); stroke-width: 2; stroke-linejoin: round; }
circle.best { fill: transparent; stroke: var(--ink); stroke-width: 1.5; }
svg .fitted { fill: var(--warm); }
@media (max-width: 600px) { section { padding: 14px 12px; } }
)css";

}  // namespace ratoon
