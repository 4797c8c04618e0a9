// Solves a sparse positive definite system of 6x6 blocks, on the host, in time and memory that follow its size.
// Nodes are eliminated exactly, the least connected first, for as long as that fills in little. This finishes small
// graphs, and chains however long. What remains is richly connected, which is where conjugate gradients are quick.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <queue>
#include <utility>
#include <vector>

struct SolveBlocks {
  const double* system;    // (count, 6, 7): distinct blocks, with the gradient beside those on the diagonal
  const int64_t* rows;     // (count) at least the column
  const int64_t* columns;  // (count)
  double* step;            // (nodes, 6): -H⁻¹·gradient, or NaN if H is not positive definite
  int64_t count, nodes;
  int64_t max_degree, max_blocks;  // where elimination stops
  int64_t max_iterations;
  double tolerance;  // of conjugate gradients: the residual as a share of the first
};

using Six = std::array<double, 6>;
using Block = std::array<Six, 6>;

static inline Block transposed(const Block& a) {
  Block out;
  for (int k = 0; k < 36; ++k) out[k / 6][k % 6] = a[k % 6][k / 6];
  return out;
}

static inline double inner(const Six& a, const Six& b) {
  return (a[0] * b[0] + a[1] * b[1] + a[2] * b[2]) + (a[3] * b[3] + a[4] * b[4] + a[5] * b[5]);
}

// to += factor · Aᵀ·x
static inline void add_transposed(Six& to, double factor, const Block& a, const Six& x) {
  Six total = {};
  for (int r = 0; r < 6; ++r) {
    for (int c = 0; c < 6; ++c) total[c] += x[r] * a[r][c];
  }
  for (int c = 0; c < 6; ++c) to[c] += factor * total[c];
}

// Cholesky's L, in place, with the diagonal inverted. A matrix that is not positive definite gives NaN.
static inline void factorise(Block& a) {
  for (int r = 0; r < 6; ++r) {
    for (int c = 0; c <= r; ++c) {
      double rest = a[r][c];
      for (int k = 0; k < c; ++k) rest -= a[r][k] * a[c][k];
      a[r][c] = c < r ? rest * a[c][c] : rest > 0 ? 1 / std::sqrt(rest) : NAN;
    }
  }
}

// x = L⁻¹·x
static inline void forward(const Block& l, Six& x) {
  for (int r = 0; r < 6; ++r) {
    for (int c = 0; c < r; ++c) x[r] -= l[r][c] * x[c];
    x[r] *= l[r][r];
  }
}

// x = L⁻ᵀ·x
static inline void backward(const Block& l, Six& x) {
  for (int r = 5; r >= 0; --r) {
    for (int c = r + 1; c < 6; ++c) x[r] -= l[c][r] * x[c];
    x[r] *= l[r][r];
  }
}

class Elimination {
  struct Link {
    int node, block;
  };
  struct Node {
    Block diagonal = {};
    std::vector<Link> above, below;  // to later and to earlier nodes; a block's rows are those of the later one
    std::vector<Link> column;        // of the factor, once eliminated
    int degree = 0;
    bool gone = false;
  };
  const SolveBlocks& a;
  std::vector<Node> nodes;
  std::vector<Block> blocks;
  std::vector<Six> x;      // the right side, which becomes the solution
  std::vector<int> where;  // the block that links each node with the one in hand, or -1

  int link(int row, int column) {
    const int block = blocks.size();
    blocks.push_back({});
    nodes[column].above.push_back({row, block}), nodes[row].below.push_back({column, block});
    ++nodes[row].degree, ++nodes[column].degree;
    return block;
  }

  void eliminate(int pivot) {
    Node& node = nodes[pivot];
    node.gone = true;
    factorise(node.diagonal), forward(node.diagonal, x[pivot]);
    for (const auto* side : {&node.below, &node.above}) {
      for (const Link& link : *side) {
        if (nodes[link.node].gone) continue;
        Block& block = blocks[link.block];
        if (side == &node.below) block = transposed(block);
        for (Six& row : block) forward(node.diagonal, row);
        node.column.push_back(link), --nodes[link.node].degree;
      }
    }
    std::sort(node.column.begin(), node.column.end(), [](Link p, Link q) { return p.node < q.node; });
    for (auto first = node.column.begin(); first != node.column.end(); ++first) {
      Node& near = nodes[first->node];
      const Block across = transposed(blocks[first->block]);
      add_transposed(x[first->node], -1, across, x[pivot]);
      for (int r = 0; r < 6; ++r) add_transposed(near.diagonal[r], -1, across, blocks[first->block][r]);
      for (const Link& link : near.above) where[link.node] = link.block;
      for (auto second = first + 1; second != node.column.end(); ++second) {
        const int to = where[second->node] < 0 ? link(second->node, first->node) : where[second->node];
        for (int r = 0; r < 6; ++r) add_transposed(blocks[to][r], -1, across, blocks[second->block][r]);
      }
      for (const Link& link : near.above) where[link.node] = -1;
    }
  }

  // Solves for the nodes that remain, in coordinates that make each diagonal block the identity.
  void conjugate_gradients(const std::vector<int>& core) {
    std::vector<Block> scaled;
    std::vector<std::array<int, 2>> places;
    std::vector<Six> residual, solution(core.size());
    for (int node : core) {
      factorise(nodes[node].diagonal), forward(nodes[node].diagonal, x[node]);
      where[node] = residual.size(), residual.push_back(x[node]);
    }
    for (int node : core) {
      for (const Link& link : nodes[node].above) {
        if (nodes[link.node].gone) continue;
        Block block = blocks[link.block];
        for (Six& row : block) forward(nodes[node].diagonal, row);
        block = transposed(block);
        for (Six& row : block) forward(nodes[link.node].diagonal, row);
        scaled.push_back(block), places.push_back({where[node], where[link.node]});
      }
    }
    const auto dot = [](const std::vector<Six>& p, const std::vector<Six>& q) {
      double total = 0;
      for (size_t n = 0; n < p.size(); ++n) total += inner(p[n], q[n]);
      return total;
    };
    std::vector<Six> direction = residual, product;
    double energy = dot(residual, residual);
    const double enough = a.tolerance * a.tolerance * energy;
    for (int64_t iteration = 0; iteration < a.max_iterations && !(energy <= enough); ++iteration) {
      product = direction;
      for (size_t n = 0; n < scaled.size(); ++n) {
        const auto [row, column] = places[n];
        add_transposed(product[column], 1, scaled[n], direction[row]);
        for (int r = 0; r < 6; ++r) product[row][r] += inner(scaled[n][r], direction[column]);
      }
      const double curvature = dot(direction, product), length = curvature > 0 ? energy / curvature : NAN;
      for (size_t n = 0; n < core.size(); ++n) {
        for (int k = 0; k < 6; ++k) solution[n][k] += length * direction[n][k];
        for (int k = 0; k < 6; ++k) residual[n][k] -= length * product[n][k];
      }
      if (std::isnan(length)) break;
      const double before = std::exchange(energy, dot(residual, residual));
      for (size_t n = 0; n < core.size(); ++n) {
        for (int k = 0; k < 6; ++k) direction[n][k] = residual[n][k] + energy / before * direction[n][k];
      }
    }
    for (int node : core) x[node] = solution[where[node]], backward(nodes[node].diagonal, x[node]);
  }

 public:
  explicit Elimination(const SolveBlocks& a) : a(a), nodes(a.nodes), x(a.nodes), where(a.nodes, -1) {
    for (int64_t n = 0; n < a.count; ++n) {
      const int row = a.rows[n], column = a.columns[n];
      if (row < column) continue;
      Block& block = row == column ? nodes[row].diagonal : blocks[link(row, column)];
      for (int r = 0; r < 6; ++r) {
        std::copy_n(a.system + n * 42 + r * 7, 6, block[r].begin());
        if (row == column) x[row][r] = -a.system[n * 42 + r * 7 + 6];
      }
    }
  }

  void solve() {
    std::priority_queue<std::pair<int, int>> queue;  // minus the degree, and the node; stale entries are passed over
    for (int node = 0; node < a.nodes; ++node) queue.push({-nodes[node].degree, node});
    std::vector<int> order, core;
    while (!queue.empty() && int64_t(blocks.size()) <= a.max_blocks) {
      const auto [rank, pivot] = queue.top();
      queue.pop();
      if (nodes[pivot].gone || -rank != nodes[pivot].degree) continue;
      if (-rank > a.max_degree) break;
      eliminate(pivot), order.push_back(pivot);
      for (const Link& link : nodes[pivot].column) queue.push({-nodes[link.node].degree, link.node});
    }
    for (int node = 0; node < a.nodes; ++node) {
      if (!nodes[node].gone) core.push_back(node);
    }
    conjugate_gradients(core);
    for (auto pivot = order.rbegin(); pivot != order.rend(); ++pivot) {
      for (const Link& link : nodes[*pivot].column) add_transposed(x[*pivot], -1, blocks[link.block], x[link.node]);
      backward(nodes[*pivot].diagonal, x[*pivot]);
    }
    for (int node = 0; node < a.nodes; ++node) std::copy_n(x[node].begin(), 6, a.step + 6 * node);
  }
};
